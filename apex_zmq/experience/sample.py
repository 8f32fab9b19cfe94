"""A batch of windows, as the replay serves it."""

from dataclasses import dataclass

import numpy as np

from apex_zmq.experience.frames import decompress
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns


@dataclass(frozen=True)
class Sample:
    keys: np.ndarray  # [B] int64, for priority updates
    weights: np.ndarray  # [B] float32 importance weights
    columns: Columns  # each [B, window.size, ...]
    frames: bytes  # still compressed, one window after another

    def unpack(self, layout: Layout) -> Columns:
        """All columns, the observations among them."""
        if layout.frame is None:
            return self.columns
        grid = (len(self.keys), layout.window.size)
        return {**self.columns, "observation": decompress(self.frames, grid, layout.frame)}
