"""A chunk is one message of experience: a self-contained block of an actor's time steps."""

from dataclasses import dataclass, field

import numpy as np

from apex_zmq.experience import frames
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import Columns


@dataclass(frozen=True)
class Chunk:
    """T time steps from each of E environments, which make K transitions or sequences (`items`)."""

    columns: Columns  # each [E, T, ...]
    items: Columns  # each [E, K, ...]
    frames: bytes = b""  # compressed, one environment after another
    frame_sizes: np.ndarray | None = None  # [E, T] uint32
    backgrounds: list[bytes] = field(default_factory=list)  # compressed, of each environment

    @classmethod
    def pack(cls, rows: Columns, items: Columns, layout: Layout) -> "Chunk":
        """Makes a chunk of the columns that the layout lists, with any frames compressed."""
        columns, items = _select(rows, layout.columns), _select(items, layout.items)
        if layout.frame is None:
            return cls(columns, items)
        return cls(columns, items, *frames.compress(rows["observation"]))

    @property
    def steps(self) -> int:
        return int(self.items["steps"].sum())

    def check(self, layout: Layout) -> None:
        """Raises ValueError unless every array is what `layout` says, and a learner can use it."""
        for found, wanted in ((self.columns, layout.columns), (self.items, layout.items)):
            if found.keys() != wanted.keys():
                raise ValueError(f"columns are {sorted(found)!r:.300}, not {sorted(wanted)}")
        steps = self.items["steps"]
        if steps.ndim != 2 or not steps.size:
            raise ValueError(f"items have the shape {steps.shape}")
        envs, count = steps.shape
        grid = (envs, layout.window.rows_for(count))
        for name, column in layout.items.items():
            _expect(name, self.items[name], (envs, count), column)
        for name, column in layout.columns.items():
            _expect(name, self.columns[name], grid, column)
        if layout.columns:
            self._check_values(layout)
        if (self.frame_sizes is None) != (layout.frame is None):
            raise ValueError(f"frames are {'missing' if layout.frame else 'not expected'}")
        if layout.frame is not None and self.frame_sizes is not None:
            _expect("frame sizes", self.frame_sizes, grid, Column("uint32"))
            frames.check(
                frames.Coded(self.frames, self.frame_sizes, self.backgrounds), layout.frame
            )

    def _check_values(self, layout: Layout) -> None:
        """Raises ValueError for NaN or infinity, a bad discrete action, or a wrong step count."""
        columns = self.columns
        for name in columns.keys() & {"reward", "observation"}:
            if columns[name].dtype.kind == "f" and not np.isfinite(columns[name]).all():
                raise ValueError(f"{name}: holds NaN or infinity")
        action = columns["action"]
        if action.ndim > 2 and layout.choices:  # any continuous parts follow the choices
            action = action[..., : len(layout.choices)]
        if layout.choices and ((action < 0) | (action >= layout.choices)).any():
            raise ValueError(f"action: outside the {layout.choices} choices")
        if (self.items["steps"] > layout.window.item_steps(columns["flags"])).any():
            raise ValueError("steps: more than the rows hold")


def _select(arrays: Columns, columns: dict[str, Column]) -> Columns:
    return {name: arrays[name].astype(column.dtype, copy=False) for name, column in columns.items()}


def _expect(name: str, array: np.ndarray, grid: tuple[int, int], column: Column) -> None:
    shape = (*grid, *column.shape)
    if array.shape != shape or array.dtype != column.dtype:
        raise ValueError(f"{name}: {array.dtype}{array.shape}, not {column.dtype}{shape}")
