"""A batch of windows, as the replay serves it."""

from dataclasses import dataclass

from apex_zmq.experience.frames import decompress
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns


@dataclass(frozen=True)
class Sample:
    """Every item has its `steps`. From the prioritized table it has a `key`, for its priority
    update, an importance `weight` and any recurrent `state`; from the queue, what it was sent with
    and its `actor`."""

    items: Columns  # each [B, ...]
    columns: Columns  # each [B, window.size, ...]
    frames: bytes  # still compressed, one window after another

    def unpack(self, layout: Layout) -> Columns:
        """All arrays, the observations among them."""
        arrays = {**self.items, **self.columns}
        if layout.frame is not None:
            grid = (len(self.items["steps"]), layout.window.size)
            arrays["observation"] = decompress(self.frames, grid, layout.frame)
        return arrays
