"""What the replay sends the learner: the drawn transitions or sequences, and their stored steps."""

from dataclasses import dataclass, field

import numpy as np

from apex_zmq.experience.frames import decompress
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns


@dataclass(frozen=True)
class Rows:
    """Consecutive time steps (rows) of one replay shard, which extend the learner's local copy.

    The copy then has each transition or sequence whose first row's key is in [`oldest`, `end`).
    """

    shard: str
    oldest: int
    end: int
    first: int  # the key of the first of these rows
    columns: Columns  # each [N, ...]
    frames: bytes  # still compressed: of each run, its background and then its rows
    runs: np.ndarray  # the lengths of those runs


@dataclass(frozen=True)
class Sample:
    """B transitions or sequences (`items`), with the time steps of the W that the learner lacks.

    Every item has its count of `steps`. From prioritized replay it also has its `key`, any
    recurrent `state`, and `drawn`, which is priority ** alpha. From a queue it has the fields that
    its actor sent, and the number of that `actor`.
    """

    items: Columns  # each [B, ...]
    columns: Columns  # each [W, window.size, ...]
    frames: bytes  # still compressed: of each window, its background and then its rows
    rows: list[Rows] = field(default_factory=list)  # from each shard that was asked for any

    @classmethod
    def join(cls, samples: "list[Sample]") -> "Sample":
        if len(samples) == 1:
            return samples[0]
        items, columns = (
            _join([getattr(s, part) for s in samples]) for part in ("items", "columns")
        )
        rows = [each for sample in samples for each in sample.rows]
        return cls(items, columns, b"".join(sample.frames for sample in samples), rows)

    def windows(self, layout: Layout, out: np.ndarray | None = None) -> Columns:
        """Returns the W items' time steps, with images decompressed into `out` or a new array."""
        if layout.frame is None:
            return self.columns
        count, size = next(iter(self.columns.values())).shape[:2]
        dtype, shape = layout.frame
        out = np.empty((count, size, *shape), dtype) if out is None else out
        decompress(self.frames, [size] * count, out.reshape(-1, *shape))
        return {**self.columns, "observation": out}


def _join(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
