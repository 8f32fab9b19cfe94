"""An evaluation's score, and the fields that hold it in metrics, summaries and checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Score(NamedTuple):
    """What one evaluation has scored. `Score()` stands for no evaluation."""

    mean_return: float | None = None
    value: float | None = None  # the mean of `evaluation.metric`, if any episode gave it

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Score":
        """Reads a score from a line of metrics or a checkpoint. `value` defaults to the return."""
        mean_return = fields.get("eval_return")
        return cls(mean_return, fields.get("eval_score", mean_return))

    def fields(self, prefix: str = "") -> dict[str, float | None]:
        return {f"{prefix}eval_return": self.mean_return, f"{prefix}eval_score": self.value}
