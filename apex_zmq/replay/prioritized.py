"""Prioritized experience replay (Schaul et al., 2016), proportional variant.

Actors send chunks of rows, which are time steps. An item is a transition or a sequence of them.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from apex_zmq.config.schema import ReplaySettings
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Rows, Sample
from apex_zmq.replay.ring import Ring
from apex_zmq.replay.sum_tree import SumTree
from apex_zmq.transport.messages import Copied

PRIORITY_FLOOR = 1e-6
_ROUNDING = 1e-12  # of sums in the tree, relative to its total
_RECENT_DRAWS = 0.75  # the share that `replay.recent_steps` takes


def importance_weights(drawn: np.ndarray, beta: float) -> np.ndarray:
    """Returns a batch's normalized weights P ** -beta. `drawn` is proportional to the chance P."""
    weights = (drawn.min(-1, keepdims=True) / drawn) ** beta
    return (weights / weight_unit(weights, beta)).astype(np.float32)


def weight_unit(weights: np.ndarray, beta: float) -> np.ndarray:
    """Returns what a batch's weights are divided by: their largest, or with beta 1 their mean.

    With beta 1 the largest is one rare draw's, and would make the gradient's size swing widely.
    """
    return weights.mean(-1, keepdims=True) if beta == 1 else weights.max(-1, keepdims=True)


def bytes_per_step(chunks: list[Chunk]) -> float:
    """Estimates the replay's memory for each environment step, from some typical chunks."""
    held = 0
    for chunk in chunks:
        states = [array for name, array in chunk.items.items() if name not in ("steps", "priority")]
        held += len(chunk.frames) + sum(map(len, chunk.backgrounds))
        held += sum(a.nbytes for a in (*chunk.columns.values(), *states))
        held += chunk.columns["flags"].size * (9 + 16 * bool(chunk.frames) + 8 * len(states))
        held += chunk.items["steps"].size * (3 + 112 * len(states))  # a place; an array's header
    return held / max(1, sum(chunk.steps for chunk in chunks))


def least_bytes(capacity: int, layout: Layout, chunk_length: int) -> int:
    """Returns the memory that a table takes, without its frames and recurrent states."""
    index_bytes = 9 + 16 * bool(layout.frame)
    return table_rows(capacity, layout, chunk_length) * (layout.row_bytes + index_bytes)


def table_rows(capacity: int, layout: Layout, chunk_length: int) -> int:
    """Returns how many rows to allocate at first for `capacity` environment steps.

    There are more rows than steps: a chunk repeats the rows at its edges, and an episode's last row
    is no step. A table of images starts with less to spare, since growing it copies no image.
    """
    rows = (chunk_length + layout.window.size - layout.window.stride) / chunk_length
    return math.ceil(capacity * rows * (1.01 if layout.frame else 1.15))


@dataclass
class _Held:
    """The items of one chunk that have not been evicted."""

    places: np.ndarray  # [N] of its items among its rows, oldest first
    steps: np.ndarray  # [N] that each item adds
    end: int  # the key after its last row
    shape: tuple[int, ...]  # of its rows

    def keys(self, count: int) -> np.ndarray:
        """Returns the keys of its oldest items."""
        return self.places[:count].astype(np.int64) + (self.end - math.prod(self.shape))


class PrioritizedTable:
    """Holds the newest `capacity` steps, and a sum tree with each item's priority ** alpha."""

    def __init__(
        self, settings: ReplaySettings, layout: Layout, rng: np.random.Generator, chunk_length: int
    ) -> None:
        self.settings = settings
        self.layout = layout
        self._inserting = threading.Lock()
        self._window = layout.window
        self._rng = rng
        self._ring = Ring(layout, table_rows(settings.capacity, layout, chunk_length))
        self._tree = SumTree(self._ring.size)
        self._held: deque[_Held] = deque()
        self.size = 0  # steps
        self.priorities_refused = 0
        self.steps_refused = 0

    @property
    def total(self) -> float:
        """Returns the sum of priority ** alpha over all items."""
        return self._tree.total

    def insert(self, chunk: Chunk) -> int:
        """Stores a chunk, evicts the oldest items, and returns how many steps it accepted."""
        steps, priorities = chunk.items["steps"], chunk.items["priority"]
        is_item = steps > 0
        is_item[is_item] = self._acceptable(priorities[is_item])
        taken = int(steps[is_item].sum())
        self.steps_refused += int(steps.sum()) - taken
        if not taken:
            return 0
        with self._inserting:
            self._make_room(chunk.columns["flags"].size)
            rows = self._ring.append(chunk)
            keys = self._window.at_items(rows)[is_item]
            self._set(keys, priorities[is_item])
            places = (keys - rows[0, 0]).astype(np.min_scalar_type(rows.size))
            compact = steps[is_item].astype(np.min_scalar_type(self._window.stride))
            self._held.append(_Held(places, compact, self._ring.head, rows.shape))
            self.size += taken
            self._evict()
        return taken

    def chunks(self) -> Iterator[Chunk]:
        """Yields the table's chunks with their present priorities, oldest first, for a snapshot.

        Another thread may call it. A chunk that is evicted meanwhile is left out.
        """
        with self._inserting:
            remaining = list(self._held)
        for held in remaining:
            with self._inserting:
                chunk = self._chunk(held) if len(held.places) else None
            if chunk:
                yield chunk

    def new_rows(self, shard: str, copied: Copied) -> Rows:
        """Returns the rows that the learner's local copy of the table needs next.

        A copy that has fallen too far behind, or that is of another table, is started again.
        """
        ring, oldest, first = self._ring, copied.oldest, copied.end
        if not (earliest := max(ring.tail, ring.head - copied.reach)) <= first <= ring.head:
            oldest = first = earliest
        last = end = min(ring.head, first + copied.room)
        if last < ring.head:  # the windows that this cuts come whole with the next rows
            end = max(first, last - self._window.size + 1)
        return Rows(shard, oldest, end, first, *ring.rows(first, last))

    def sample(self, count: int, rows: Rows | None = None) -> Sample:
        """Draws `count` items by priority, one from each equal part of the total (stratified).

        An item comes without its rows if the learner's local copy, extended by `rows`, holds them.
        The table must not be empty.
        """
        indices = self._tree.find(self._targets(np.arange(count) + self._rng.random(count)))
        keys = missing = self._ring.keys(indices)
        items = {"key": keys, "drawn": self._tree.get(indices)}
        items |= {"steps": self._ring.trained_steps(keys), **self._ring.items(keys)}
        if rows:
            starts = keys - self._window.before
            missing = keys[(starts < rows.oldest) | (starts >= rows.end)]
        return Sample(items, *self._ring.windows(missing), [rows] if rows else [])

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets new priorities. Keys that are gone, or are another shard's, are ignored."""
        held = (keys >= self._ring.tail) & (keys < self._ring.head)
        held &= self._tree.get(self._ring.indices(keys)) > 0
        held[held] = self._acceptable(priorities[held])
        self._set(keys[held], priorities[held])

    def _targets(self, strata: np.ndarray) -> np.ndarray:
        """Maps N numbers in [0, N) to points in the running sum, favouring any `recent_steps`."""
        total, (start, span) = self._tree.total, self._recent()
        if not 0 < span < total:
            return strata * (total / len(strata))
        among_recent = strata / (len(strata) * _RECENT_DRAWS)
        among_all = (strata / len(strata) - _RECENT_DRAWS) / (1 - _RECENT_DRAWS)
        return np.where(among_recent < 1, (start + among_recent * span) % total, among_all * total)

    def _recent(self) -> tuple[float, float]:
        """Returns where the newest `recent_steps` start in the running sum, and their weight."""
        ring, steps = self._ring, self.settings.recent_steps
        if steps is None or steps >= self.size:
            return 0, self._tree.total
        rows = math.ceil((ring.head - ring.tail) * steps / self.size)
        first, last = ring.indices(np.array([ring.head - rows, ring.head]))
        start, end = self._tree.sum_before(first), self._tree.sum_before(last)
        span = end - start + (0 if first < last else self._tree.total)
        return start, span if span > _ROUNDING * self._tree.total else 0

    def _chunk(self, held: _Held) -> Chunk:
        keys = np.arange(held.end - np.prod(held.shape), held.end).reshape(held.shape)
        weights = self._tree.get(self._ring.indices(self._window.at_items(keys)))
        steps = np.zeros(weights.shape, np.uint32)
        steps[weights > 0] = held.steps
        priority = (weights ** (1 / (self.settings.alpha or 1))).astype(np.float32)
        return self._ring.chunk(keys, {"steps": steps, "priority": priority})

    def _acceptable(self, priorities: np.ndarray) -> np.ndarray:
        acceptable = np.isfinite(priorities) & (priorities >= 0)
        self.priorities_refused += int((~acceptable).sum())
        return acceptable

    def _set(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        floored = np.maximum(priorities.astype(np.float64), PRIORITY_FLOOR)
        self._tree.set(self._ring.indices(keys), floored**self.settings.alpha)

    def _evict(self) -> None:
        """Evicts items one by one, oldest first. A chunk's rows go with its last item."""
        while self.size > self.settings.capacity:
            oldest = self._held[0]
            excess = self.size - self.settings.capacity
            count = int(np.searchsorted(oldest.steps.cumsum(), excess)) + 1
            self._tree.set(self._ring.indices(oldest.keys(count)), 0.0)
            self.size -= int(oldest.steps[:count].sum())
            oldest.places, oldest.steps = oldest.places[count:], oldest.steps[count:]
            if not len(oldest.places):
                self._ring.drop_until(self._held.popleft().end)

    def _make_room(self, rows: int) -> None:
        """Grows the storage if `rows` more do not fit, as happens with short chunks or episodes."""
        needed = self._ring.head - self._ring.tail + rows
        if needed <= self._ring.size:
            return
        keys = np.arange(self._ring.tail, self._ring.head)
        weights = self._tree.get(self._ring.indices(keys))
        self._ring.grow(needed * 5 // 4)
        self._tree = SumTree(self._ring.size)
        self._tree.set(self._ring.indices(keys), weights)
