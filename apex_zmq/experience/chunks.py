"""Chunks: self-contained blocks of rows, as actors send them."""

from dataclasses import dataclass

import numpy as np

from apex_zmq.experience import frames
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import TRUNCATED, Columns


@dataclass(frozen=True)
class Chunk:
    """T rows of each of E environments, holding K whole windows each."""

    columns: Columns  # each [E, T, ...]
    priorities: np.ndarray  # [E, K] float32
    frames: bytes = b""  # compressed, one environment after another
    frame_sizes: np.ndarray | None = None  # [E, T] uint32

    @classmethod
    def pack(cls, rows: Columns, priorities: np.ndarray, layout: Layout) -> "Chunk":
        columns = {
            name: rows[name].astype(column.dtype, copy=False)
            for name, column in layout.columns.items()
        }
        priorities = priorities.astype(np.float32)
        if layout.frame is None:
            return cls(columns, priorities)
        blocks = rows["observation"].ravel().tolist()
        sizes = np.fromiter(map(len, blocks), np.uint32).reshape(rows["flags"].shape)
        return cls(columns, priorities, b"".join(blocks), sizes)

    def check(self, layout: Layout) -> None:
        """Raises ValueError unless every array is what `layout` says."""
        if self.columns.keys() != layout.columns.keys():
            raise ValueError(f"columns are {sorted(self.columns)}, not {sorted(layout.columns)}")
        if self.priorities.ndim != 2 or not self.priorities.size:
            raise ValueError(f"priorities have the shape {self.priorities.shape}")
        envs, items = self.priorities.shape
        grid = (envs, layout.window.rows_for(items))
        _expect("priorities", self.priorities, (envs, items), Column("float32"))
        for name, column in layout.columns.items():
            _expect(name, self.columns[name], grid, column)
        if layout.frame is not None:
            if self.frame_sizes is None or self.frame_sizes.sum() != len(self.frames):
                raise ValueError("frame sizes do not add up to the frames")
            _expect("frame sizes", self.frame_sizes, grid, Column("uint32"))


def _expect(name: str, array: np.ndarray, grid: tuple[int, int], column: Column) -> None:
    shape = (*grid, *column.shape)
    if array.shape != shape or array.dtype != column.dtype:
        raise ValueError(f"{name}: {array.dtype}{array.shape}, not {column.dtype}{shape}")


class Chunker:
    """Collects rows and cuts them into blocks that repeat the rows their edge items need."""

    def __init__(self, layout: Layout) -> None:
        self._window = layout.window
        self._compressed = layout.frame is not None
        self._rows: list[Columns] = []

    @property
    def ready_rows(self) -> int:
        """New rows of each environment that `cut` would cover now."""
        return self._window.items_in(len(self._rows)) * self._window.stride

    def append(self, row: Columns) -> None:
        """Takes ownership of `row`, whose arrays are [E, ...]."""
        if self._compressed:
            row["observation"] = frames.compress(row["observation"])
        if not self._rows:
            self._rows = [row] * self._window.before  # fills the first windows; never items
        self._rows.append(row)

    def finish(self) -> None:
        """Ends every episode at the latest row, as a time limit would, so no step is left out."""
        last = self._rows[-1] = {**self._rows[-1], "flags": self._rows[-1]["flags"] | TRUNCATED}
        unsent = len(self._rows) - 1 - self._window.before
        items = -(-unsent // self._window.stride)
        self._rows += [last] * (self._window.rows_for(items) - len(self._rows))

    def cut(self) -> Columns:
        """The rows of every whole window, as [E, T, ...]. Needs `ready_rows` above 0."""
        block = self._rows[: self._window.rows_for(self._window.items_in(len(self._rows)))]
        del self._rows[: self.ready_rows]
        return {name: np.stack([row[name] for row in block], axis=1) for name in block[0]}
