"""Finds the replay's time steps (rows) in the learner's cache of them (the copy).

A key numbers a row in the replay. A window is the consecutive rows that one sample trains on.
"""

from dataclasses import dataclass

import numpy as np

from apex_zmq.experience.sample import Rows
from apex_zmq.transport.messages import Copied


@dataclass
class _Blocks:
    """One shard's rows in the copy, as blocks of consecutive keys at consecutive positions."""

    keys: np.ndarray  # of each block's first row
    positions: np.ndarray  # of the same rows
    end: int  # each window that starts before this key lies whole in one block


class RowIndex:
    """Maps keys to places in the copy, a ring that all shards' rows enter in order of arrival.

    A row's position is the number of rows before it, and its index is that modulo `size`. The next
    replies may overwrite the oldest `room` rows, so the shards are told that those are not held.
    """

    def __init__(self, size: int, room: int) -> None:
        self.size = size
        self._room = room
        self._written = 0
        self._shards: dict[str, _Blocks] = {}

    def knows(self, shard: str) -> bool:
        return shard in self._shards

    def describe(self, shard: str, shards: int) -> Copied:
        """Returns which of a shard's rows the copy holds, and its share of the room for more."""
        room, reach = self._room // shards, (self.size - self._room) // shards
        if (blocks := self._shards.get(shard)) is None:
            return Copied(room=room, reach=reach)
        safe = self._written + self._room - self.size  # the first position that will stay
        at = max(0, int(blocks.positions.searchsorted(safe, "right")) - 1)
        keys, positions = blocks.keys, blocks.positions = blocks.keys[at:], blocks.positions[at:]
        block_end = int(keys[1]) if len(keys) > 1 else blocks.end
        oldest = min(int(keys[0] + max(0, safe - positions[0])), block_end)
        return Copied(oldest=oldest, end=blocks.end, room=room, reach=reach)

    def add(self, rows: Rows) -> int:
        """Gives new rows the next places in the ring, and returns the index of the first."""
        position, blocks = self._written, self._shards.get(rows.shard)
        self._written += len(rows.columns["flags"])
        if blocks is None or rows.oldest == rows.first:
            self._shards[rows.shard] = _Blocks(
                np.array([rows.first]), np.array([position]), rows.end
            )
        elif rows.end > rows.first:
            blocks.end = rows.end
            if rows.first - blocks.keys[-1] != position - blocks.positions[-1]:
                blocks.keys = np.append(blocks.keys, rows.first)
                blocks.positions = np.append(blocks.positions, position)
        return position % self.size

    def find(self, starts: np.ndarray, added: list[Rows]) -> np.ndarray:
        """Returns the positions of the windows that start at these keys, or -1 for those not held.

        `added` are the new rows of the same replies, which say what range of keys is held.
        """
        positions = np.full(len(starts), -1)
        for rows in added:
            blocks = self._shards[rows.shard]
            is_held = (starts >= rows.oldest) & (starts < rows.end)
            held = starts[is_held]
            at = blocks.keys.searchsorted(held, "right") - 1
            positions[is_held] = held + (blocks.positions - blocks.keys)[at]
        return positions
