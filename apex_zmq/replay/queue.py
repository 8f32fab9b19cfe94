"""The replay of the on-policy algorithms: a queue that serves each unroll once, oldest first."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample


@dataclass(frozen=True)
class _Block:
    """N unrolls of one actor, oldest first."""

    actor: int
    items: Columns  # each [N, ...]
    columns: Columns  # each [N, window.size, ...]
    frames: list[tuple[bytes, memoryview]]  # each window's background and frames, or none

    def __len__(self) -> int:
        return len(self.items["steps"])

    def __getitem__(self, part: slice) -> "_Block":
        items, columns = ({k: v[part] for k, v in d.items()} for d in (self.items, self.columns))
        return _Block(self.actor, items, columns, self.frames[part])


class QueueTable:
    def __init__(self, layout: Layout) -> None:
        self._window = layout.window
        self._blocks: deque[_Block] = deque()
        self.size = 0  # steps
        self.items_of: Counter[int] = Counter()  # by actor; none with 0
        self.steps_served = 0
        self.steps_stale = 0
        self.items_stale = 0

    def __len__(self) -> int:
        return self.items_of.total()

    def insert(self, chunk: Chunk, actor: int) -> int:
        """Queues the unrolls of an actor's message, and returns how many steps they have."""
        windows, envs = np.nonzero(chunk.items["steps"].T)  # in the order of time
        if not len(envs):
            return 0
        oldest_first = chunk.items["version"][envs, windows].argsort(kind="stable")
        windows, envs = windows[oldest_first], envs[oldest_first]
        rows = windows[:, None] * self._window.stride + np.arange(self._window.size)
        items = {name: array[envs, windows] for name, array in chunk.items.items()}
        items["actor"] = np.full(len(envs), actor)
        columns = {name: array[envs[:, None], rows] for name, array in chunk.columns.items()}
        frames = []
        if (sizes := chunk.frame_sizes) is not None:
            ends, data = sizes.cumsum().reshape(sizes.shape), memoryview(chunk.frames)
            starts = (ends - sizes)[envs, rows[:, 0]]
            spans = zip(envs, starts, ends[envs, rows[:, -1]], strict=True)
            frames = [(chunk.backgrounds[env], data[start:end]) for env, start, end in spans]
        self._blocks.append(_Block(actor, items, columns, frames))
        self.items_of[actor] += len(envs)
        self.size += chunk.steps
        return chunk.steps

    def drop_older_than(self, version: int) -> None:
        blocks, self._blocks = self._blocks, deque()
        for block in blocks:
            if block.items["version"][0] < version:
                stale = int(np.searchsorted(block.items["version"], version))
                self.steps_stale += self._remove(block[:stale])
                self.items_stale += stale
                block = block[stale:]
            if len(block):
                self._blocks.append(block)

    def sample(self, count: int) -> Sample:
        """Removes and returns the oldest `count` unrolls. The queue must hold that many."""
        taken = []
        while count:
            block = self._blocks.popleft()
            if len(block) > count:
                self._blocks.appendleft(block[count:])
                block = block[:count]
            frames = b"".join([piece for pair in block.frames for piece in pair])
            taken.append(Sample(block.items, block.columns, frames))
            count -= len(block)
            self.steps_served += self._remove(block)
        return Sample.join(taken)

    def _remove(self, block: _Block) -> int:
        steps = int(block.items["steps"].sum())
        self.size -= steps
        self.items_of[block.actor] -= len(block)
        if not self.items_of[block.actor]:
            del self.items_of[block.actor]
        return steps
