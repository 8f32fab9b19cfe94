"""What a run's rows hold, and which rows come with an item."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from apex_zmq.experience.flows import FLOWS, Flow, FlowName
from apex_zmq.experience.rows import is_step


@dataclass(frozen=True)
class Window:
    """The rows around an item. A window may span an episode's end; the flags cut it there."""

    before: int  # for the frame stack and the burn-in
    trained: int  # from the item's own row on
    after: int  # for the return
    stride: int = 1  # rows from one item to the next

    @property
    def size(self) -> int:
        return self.before + self.trained + self.after

    def items_in(self, rows: int) -> int:
        """Returns whole windows in so many rows of one environment."""
        return max(0, (rows - self.size) // self.stride + 1)

    def rows_for(self, items: int) -> int:
        return self.size + (items - 1) * self.stride

    def at_items(self, column: np.ndarray, shift: int = 0) -> np.ndarray:
        """Returns, of [E, T, ...], the [E, K, ...] first row of each item, or the one `shift` rows
        on.
        """
        return column[:, self.before + shift :: self.stride][:, : self.items_in(column.shape[1])]

    def item_steps(self, flags: np.ndarray) -> np.ndarray:
        """Returns the [E, K] steps that each item adds, from [E, T] flags.

        One with none is no item.
        """
        items = self.items_in(flags.shape[1])
        own_rows = flags[:, self.before : self.before + items * self.stride]
        return is_step(own_rows).reshape(len(flags), items, self.stride).sum(axis=2)

    def trained_steps(self, flags: np.ndarray) -> np.ndarray:
        """Returns the [B] steps that enter a loss, from [B, size] flags.

        Overlapping items share some.
        """
        return is_step(flags[:, self.before : self.before + self.trained]).sum(1, np.uint32)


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
    def rules(self) -> Flow:
        return FLOWS[self.flow]
