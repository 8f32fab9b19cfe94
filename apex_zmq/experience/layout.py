"""What is stored for each time step, or row, and which rows a transition or sequence needs."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from apex_zmq.experience.rows import is_step

FlowName = Literal["prioritized", "queue", "synchronous", "lockstep", "offline"]  # see flows.py


@dataclass(frozen=True)
class Window:
    """The rows that one item, a transition or sequence, needs. They may span an episode's end."""

    before: int  # for the frame stack and the burn-in
    trained: int  # from the item's own row on
    after: int  # for the return
    stride: int = 1  # rows from one item to the next

    @property
    def size(self) -> int:
        return self.before + self.trained + self.after

    def items_in(self, rows: int) -> int:
        """Returns how many whole windows fit into so many rows of one environment."""
        return max(0, (rows - self.size) // self.stride + 1)

    def rows_for(self, items: int) -> int:
        return self.size + (items - 1) * self.stride

    def at_items(self, column: np.ndarray, shift: int = 0) -> np.ndarray:
        """Picks each item's first trained row from a [E, T, ...] column, which gives [E, K, ...].

        `shift` picks a row that much later, or earlier.
        """
        return column[:, self.before + shift :: self.stride][:, : self.items_in(column.shape[1])]

    def item_steps(self, flags: np.ndarray) -> np.ndarray:
        """Counts the environment steps that each of [E, K] items adds, from [E, T] flags."""
        items = self.items_in(flags.shape[1])
        own_rows = flags[:, self.before : self.before + items * self.stride]
        return is_step(own_rows).reshape(len(flags), items, self.stride).sum(axis=2)


class Column(NamedTuple):
    dtype: str
    shape: tuple[int, ...] = ()  # of one row

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Layout:
    flow: FlowName
    window: Window
    columns: dict[str, Column]  # of each row, stored as they are
    items: dict[str, Column]  # of each item: `steps`, and `priority` or the policy's `version`
    frame: Column | None  # the observation, where it is stored compressed instead
    choices: tuple[int, ...] = ()  # in each part of a discrete action

    @property
    def row_bytes(self) -> int:
        """Returns the size of a row without its frame."""
        return sum(column.bytes for column in self.columns.values())

    @property
    def expanded(self) -> dict[str, Column]:
        """Returns a row's columns once its frame is decompressed."""
        return {**self.columns, "observation": self.frame} if self.frame else self.columns

    @property
    def expanded_row_bytes(self) -> int:
        return sum(column.bytes for column in self.expanded.values())
