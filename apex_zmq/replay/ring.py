"""The replay's stored time steps, called rows, in a ring of flat arrays that is quick to gather."""

import secrets

import numpy as np

from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import Columns, is_step

# Where a row's compressed frame is. A `run` is shared by the rows of one environment in one chunk:
# their background, the chunk's frames, and the key after their last. `start` and `end` are offsets.
_FRAME_INDEX = {"run": Column("object"), "start": Column("uint32"), "end": Column("uint32")}


class Ring:
    """Addresses rows by keys that only grow, and holds those with `tail <= key < head`.

    Keys start at a random 62-bit number, so those from before a restart match no row.
    """

    def __init__(self, layout: Layout, size: int) -> None:
        self._window = layout.window
        self._origin = self.tail = self.head = secrets.randbits(62)
        self.size = size
        self._columns = _allocate(layout.columns, size)
        self._frames = _allocate(_FRAME_INDEX if layout.frame else {}, size)
        # Few rows start a sequence, so each of those points to its state.
        extras = layout.items.keys() - {"steps", "priority"}
        self._items = _allocate(dict.fromkeys(extras, Column("object")), size)

    def indices(self, keys: np.ndarray) -> np.ndarray:
        return (keys - self._origin) % self.size

    def keys(self, indices: np.ndarray) -> np.ndarray:
        return self.tail + (indices - (self.tail - self._origin)) % self.size

    def append(self, chunk: Chunk) -> np.ndarray:
        """Stores the rows, for which there must be room, and returns their keys as [E, T]."""
        envs, length = chunk.columns["flags"].shape
        keys = np.arange(self.head, self.head + envs * length)
        indices = self.indices(keys)
        for name, column in self._columns.items():
            column[indices] = chunk.columns[name].reshape(len(keys), *column.shape[1:])
        if self._frames and chunk.frame_sizes is not None:
            ends = np.cumsum(chunk.frame_sizes)
            runs = (
                (background, chunk.frames, self.head + length * (1 + env))
                for env, background in enumerate(chunk.backgrounds)
            )
            self._frames["run"][indices] = np.fromiter(runs, object).repeat(length)
            self._frames["start"][indices] = ends - chunk.frame_sizes.ravel()
            self._frames["end"][indices] = ends
        for name, column in self._items.items():
            values = chunk.items[name].reshape(-1, *chunk.items[name].shape[2:])
            starts = self._window.at_items(indices.reshape(envs, length)).ravel()
            column[starts] = np.fromiter(values, object, len(values))
        self.head += len(keys)
        return keys.reshape(envs, length)

    def drop_until(self, key: int) -> None:
        indices = self.indices(np.arange(self.tail, key))
        for column in (*self._frames.values(), *self._items.values()):
            if column.dtype == object:
                column[indices] = None
        self.tail = key

    def chunk(self, keys: np.ndarray, items: Columns) -> Chunk:
        """Rebuilds the actor's message whose rows have these [E, T] keys, with `items` added."""
        indices, starts = self.indices(keys), self._window.at_items(keys)
        columns = {name: column.take(indices, axis=0) for name, column in self._columns.items()}
        for name, held in self.items(starts.ravel()).items():
            items = {**items, name: held.reshape(*starts.shape, *held.shape[1:])}
        if not self._frames:
            return Chunk(columns, items)
        sizes = self._frames["end"][indices] - self._frames["start"][indices]
        backgrounds, frames, _ = zip(*self._frames["run"][indices[:, 0]], strict=True)
        return Chunk(columns, items, frames[0], sizes, [*backgrounds])

    def items(self, keys: np.ndarray) -> Columns:
        """Returns what is stored once for each sequence at `keys`, such as its recurrent state."""
        return {name: np.stack(column[self.indices(keys)]) for name, column in self._items.items()}

    def windows(self, keys: np.ndarray) -> tuple[Columns, bytes]:
        """Returns the [B, window.size, ...] rows around each key, and their compressed images."""
        indices = self.indices(keys[:, None] + (np.arange(self._window.size) - self._window.before))
        columns = {name: column.take(indices, axis=0) for name, column in self._columns.items()}
        if not self._frames:
            return columns, b""
        spans = zip(
            self._frames["run"][indices[:, 0]].tolist(),
            self._frames["start"][indices[:, 0]].tolist(),
            self._frames["end"][indices[:, -1]].tolist(),
            strict=True,
        )
        pieces: list[bytes] = []
        for (background, frames, _), start, end in spans:
            pieces += background, frames[start:end]
        return columns, b"".join(pieces)

    def trained_steps(self, keys: np.ndarray) -> np.ndarray:
        """Counts the steps that a loss trains on, in the transition or sequence at each key."""
        indices = self.indices(keys[:, None] + np.arange(self._window.trained))
        return is_step(self._columns["flags"][indices]).sum(1, np.uint32)

    def rows(self, first: int, end: int) -> tuple[Columns, bytes, np.ndarray]:
        """Returns the columns and compressed frames of the rows with keys from `first` up to `end`.

        The third result has the length of each run of frames that share a background image.
        """
        indices = self.indices(np.arange(first, end))
        columns = {name: column.take(indices, axis=0) for name, column in self._columns.items()}
        pieces, runs, key = list[bytes](), [], first
        while self._frames and key < end:
            background, frames, after = self._frames["run"][indices[key - first]]
            after = min(after, end)
            start, stop = indices[key - first], indices[after - 1 - first]
            pieces += background, frames[self._frames["start"][start] : self._frames["end"][stop]]
            runs.append(after - key)
            key = after
        return columns, b"".join(pieces), np.array(runs, np.uint32)

    def grow(self, size: int) -> None:
        """Enlarges the arrays. Keys stay as they are, and their indices change."""
        keys = np.arange(self.tail, self.head)
        old = self.indices(keys)
        self.size = size
        new = self.indices(keys)
        for arrays in (self._columns, self._frames, self._items):
            for name, array in arrays.items():
                arrays[name] = np.zeros((size, *array.shape[1:]), array.dtype)
                arrays[name][new] = array[old]


def _allocate(columns: dict[str, Column], size: int) -> Columns:
    return {name: np.zeros((size, *shape), dtype) for name, (dtype, shape) in columns.items()}
