"""Cuts whole episodes into the blocks of rows that a chunk holds."""

from collections.abc import Sequence

import numpy as np

from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Columns


def join(episodes: Sequence[Columns]) -> Columns:
    """Returns the [T, ...] rows of episodes, end to end."""
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def as_block(rows: Columns, window: Window, items: int) -> Columns:
    """Cuts whole episodes' joined rows into [E, T, ...] segments of `items` items each.

    The first row pads the start. The last one, which is no step, pads the end.
    """
    count = len(rows["flags"])
    starts = np.arange(0, count - 1, items * window.stride)
    places = starts[:, None] + np.arange(window.rows_for(items)) - window.before
    return {name: column[places.clip(0, count - 1)] for name, column in rows.items()}
