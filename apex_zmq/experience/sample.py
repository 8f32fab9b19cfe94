"""A batch of windows, as the replay serves it."""

from dataclasses import dataclass

import numpy as np

from apex_zmq.experience.frames import decompress
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns


@dataclass(frozen=True)
class Sample:
    """Every item has its `steps`.

    From the prioritized table it also has a `key`, the priority ** alpha by which it was `drawn`,
    and any recurrent `state`. From the queue it has what it was sent with, and its `actor`.
    """

    items: Columns  # each [B, ...]
    columns: Columns  # each [B, window.size, ...]
    frames: bytes  # still compressed: of each window, its background and then its rows

    @classmethod
    def join(cls, samples: "list[Sample]") -> "Sample":
        if len(samples) == 1:
            return samples[0]
        items, columns = (
            _join([getattr(s, part) for s in samples]) for part in ("items", "columns")
        )
        return cls(items, columns, b"".join(sample.frames for sample in samples))

    def unpack(self, layout: Layout) -> Columns:
        """Returns all arrays by name, with the frames decompressed into observations."""
        arrays = {**self.items, **self.columns}
        if layout.frame is not None:
            grid = (len(self.items["steps"]), layout.window.size)
            arrays["observation"] = decompress(self.frames, grid, layout.frame)
        return arrays


def _join(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
