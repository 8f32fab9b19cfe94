"""The rows of the stored chunks, in flat arrays, so that a batch of windows is one gather."""

import secrets

import numpy as np

from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import Columns

# A row's background and its chunk's frames, as a pair; and from where to where its own frame lies.
_FRAME_INDEX = {"bytes": Column("object"), "start": Column("uint32"), "end": Column("uint32")}


class Ring:
    """Rows have keys that only grow, and `tail <= key < head` are held.

    Keys start at a random 62-bit number, so those of an earlier replay name nothing here.
    """

    def __init__(self, layout: Layout, slots: int) -> None:
        self._window = layout.window
        self._origin = self.tail = self.head = secrets.randbits(62)
        self.size = slots
        self._columns = _allocate(layout.columns, slots)
        self._frames = _allocate(_FRAME_INDEX if layout.frame else {}, slots)
        # Few rows start a sequence, so each of those points to its state.
        extras = layout.items.keys() - {"steps", "priority"}
        self._items = _allocate(dict.fromkeys(extras, Column("object")), slots)

    def slots(self, keys: np.ndarray) -> np.ndarray:
        return (keys - self._origin) % self.size

    def keys(self, slots: np.ndarray) -> np.ndarray:
        return self.tail + (slots - (self.tail - self._origin)) % self.size

    def append(self, chunk: Chunk) -> np.ndarray:
        """Stores the rows, for which there must be room, and returns their keys as [E, T]."""
        envs, length = chunk.columns["flags"].shape
        keys = np.arange(self.head, self.head + envs * length)
        slots = self.slots(keys)
        for name, column in self._columns.items():
            column[slots] = chunk.columns[name].reshape(len(keys), *column.shape[1:])
        if self._frames and chunk.frame_sizes is not None:
            ends = np.cumsum(chunk.frame_sizes)
            pairs = np.fromiter(((each, chunk.frames) for each in chunk.backgrounds), object)
            self._frames["bytes"][slots] = pairs.repeat(length)
            self._frames["start"][slots] = ends - chunk.frame_sizes.ravel()
            self._frames["end"][slots] = ends
        for name, column in self._items.items():
            values = chunk.items[name].reshape(-1, *chunk.items[name].shape[2:])
            starts = self._window.at_items(slots.reshape(envs, length)).ravel()
            column[starts] = np.fromiter(values, object, len(values))
        self.head += len(keys)
        return keys.reshape(envs, length)

    def drop_until(self, key: int) -> None:
        slots = self.slots(np.arange(self.tail, key))
        for column in (*self._frames.values(), *self._items.values()):
            if column.dtype == object:
                column[slots] = None
        self.tail = key

    def chunk(self, keys: np.ndarray, items: Columns) -> Chunk:
        """Returns the chunk whose rows have these [E, T] keys, with `items` and those held here."""
        slots, starts = self.slots(keys), self._window.at_items(keys)
        columns = {name: column.take(slots, axis=0) for name, column in self._columns.items()}
        for name, held in self.items(starts.ravel()).items():
            items = {**items, name: held.reshape(*starts.shape, *held.shape[1:])}
        if not self._frames:
            return Chunk(columns, items)
        sizes = self._frames["end"][slots] - self._frames["start"][slots]
        backgrounds, frames = zip(*self._frames["bytes"][slots[:, 0]], strict=True)
        return Chunk(columns, items, frames[0], sizes, [*backgrounds])

    def items(self, keys: np.ndarray) -> Columns:
        """Returns what these items were sent with, besides their steps and priorities."""
        return {name: np.stack(column[self.slots(keys)]) for name, column in self._items.items()}

    def windows(self, keys: np.ndarray) -> tuple[Columns, bytes]:
        """Returns the columns as [B, window.size, ...], and the windows' compressed frames."""
        slots = self.slots(keys[:, None] + (np.arange(self._window.size) - self._window.before))
        columns = {name: column.take(slots, axis=0) for name, column in self._columns.items()}
        if not self._frames:
            return columns, b""
        spans = zip(
            self._frames["bytes"][slots[:, 0]].tolist(),
            self._frames["start"][slots[:, 0]].tolist(),
            self._frames["end"][slots[:, -1]].tolist(),
            strict=True,
        )
        pieces: list[bytes] = []
        for (background, frames), start, end in spans:
            pieces += background, frames[start:end]
        return columns, b"".join(pieces)

    def grow(self, slots: int) -> None:
        """Enlarges the arrays. Keys stay as they are, and their slots change."""
        keys = np.arange(self.tail, self.head)
        old = self.slots(keys)
        self.size = slots
        new = self.slots(keys)
        for arrays in (self._columns, self._frames, self._items):
            for name, array in arrays.items():
                arrays[name] = np.zeros((slots, *array.shape[1:]), array.dtype)
                arrays[name][new] = array[old]


def _allocate(columns: dict[str, Column], slots: int) -> Columns:
    return {name: np.zeros((slots, *shape), dtype) for name, (dtype, shape) in columns.items()}
