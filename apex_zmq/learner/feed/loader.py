"""Turns the replay's samples into batches, using a cache of its time steps on the device."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.feed.request_depth import batches_in_memory
from apex_zmq.learner.feed.table_copy import TableCopy, Write
from apex_zmq.learner.trainer import Trainer
from apex_zmq.nests import leaves, map_leaves
from apex_zmq.replay.prioritized import PrioritizedTable, importance_weights, table_rows
from apex_zmq.seeds import Stream, generator
from apex_zmq.system.devices import cache_bytes
from apex_zmq.system.host_memory import host_memory
from apex_zmq.transport.messages import Copied

Stored = dict[str, Tensor]  # the fields of a batch; from a table, `indices` in place of the columns


class LoadedBatch(NamedTuple):
    items: Columns
    payload: Any  # what the algorithm prepared, or else `Stored` in the host's memory
    writes: list[Write]  # to the copy of the table, which must come first
    is_last: bool  # of its request


class Loader:
    """Builds batches on the prefetch thread. Only `unload` and `prepare` may run at training time.

    With `prepares_ahead` (a lone learner on a CPU), it runs those too, on a whole sample at once,
    since few large operations are cheaper there than many small ones.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        prepares_ahead: bool,
        demonstrations: PrioritizedTable | None = None,
    ) -> None:
        algorithm = trainer.algorithm
        self.prepares_ahead = prepares_ahead
        self.copy: TableCopy | None = None  # made once the shards' sizes are known
        self._layout, self._config, self._trainer = algorithm.layout, algorithm.config, trainer
        self._kind = algorithm.batch_class
        self.demonstrations = demonstrations
        self._shown = algorithm.demonstrations if demonstrations else 0  # items of each batch
        self._served = self._config.learner.batch_size - self._shown  # the replay's
        self._host = host_memory(trainer.device)
        self._rng = generator(self._config.seed, Stream.REPLAY, 2)

    def expanded_share(self, shards: Collection[str]) -> float:
        """Estimates the share of the next sample that will be decompressed in host memory."""
        if self.prepares_ahead or not (self.copy and all(map(self.copy.index.knows, shards))):
            return 1.0
        return self.copy.fetched_share

    def copied(self, shard: str, capacities: list[int]) -> Copied:
        """Returns which of a replay shard's steps are cached, given all shards' capacities."""
        return self._copy_for(sum(capacities)).index.describe(shard, len(capacities))

    def load(self, sample: Sample) -> list[LoadedBatch]:
        count = max(1, len(sample.items["steps"]) // self._served)
        from_sample = self._from_table if "drawn" in sample.items else self._from_queue
        items, parts = from_sample(sample, count)
        if self.prepares_ahead:
            ((stored, writes),) = parts
            prepared = self.prepare(self.unload(stored, writes))
            parts = [(part, []) for part in _split(prepared, count)]
        grids = {name: x.reshape(count, len(x) // count, *x.shape[1:]) for name, x in items.items()}
        return [
            LoadedBatch({k: grid[i] for k, grid in grids.items()}, part, writes, i == count - 1)
            for i, (part, writes) in enumerate(parts)
        ]

    def unload(self, stored: Stored, writes: list[Write]) -> Stored:
        """Moves a batch to the device, after writing the time steps it needs to the cache."""
        if self.copy:
            self.copy.write(writes)
        return {name: x.to(self._trainer.device, non_blocking=True) for name, x in stored.items()}

    def prepare(self, stored: Stored) -> Any:
        fields = {name: tensor for name, tensor in stored.items() if name != "indices"}
        if self.copy:
            in_rows = (name for name in self._kind._fields if name in self._layout.expanded)
            fields |= {name: self.copy.gather(name, stored["indices"]) for name in in_rows}
        return self._trainer.prepare(self._kind(**fields))

    def _copy_for(self, capacity: int) -> TableCopy:
        if self.copy is None:
            config, layout, device = self._config, self._layout, self._trainer.device
            rows = table_rows(capacity, layout, config.actors.chunk_length)
            batches = batches_in_memory(config, layout) if self.prepares_ahead else 1
            spare = batches * config.learner.batch_size
            self.copy = TableCopy(layout, device, rows, cache_bytes(device), spare)
        return self.copy

    def _from_table(self, sample: Sample, count: int) -> tuple[Columns, list[Any]]:
        copy = self._copy_for(self._config.replay.capacity)
        size, order = self._served, np.arange(len(sample.items["steps"]))
        # A draw comes in the table's order, and one shard after another. If a shard did not
        # answer, it ends in part of a batch, which is left out.
        if len(order) > size:
            order = self._rng.permutation(order)[: count * size]
        if self.demonstrations:
            sample, order = self._with_demonstrations(sample, order.reshape(count, -1))
        items = {name: array.take(order, axis=0) for name, array in sample.items.items()}
        drawn = items["drawn"].reshape(count, -1)
        own = {**items, "weight": importance_weights(drawn, self._config.replay.beta).ravel()}
        groups = 1 if self.prepares_ahead else count
        placed = [*copy.place(sample, order.reshape(groups, -1), self._host)]
        own = {name: own[name] for name in self._kind._fields if name in own}
        own["indices"] = np.concatenate([each.indices for each in placed])
        stored = _split({name: self._host.tensor(array) for name, array in own.items()}, groups)
        return items, [*zip(stored, (each.writes for each in placed), strict=True)]

    def _with_demonstrations(self, sample: Sample, order: np.ndarray) -> tuple[Sample, np.ndarray]:
        """Ends each of the [batches, items] in `order` with its share of demonstrations."""
        assert self.demonstrations
        count, served = len(order) * self._shown, len(sample.items["steps"])
        sample = Sample.join([sample, self.demonstrations.sample(count)])
        shown = served + self._rng.permutation(count).reshape(len(order), -1)
        drawn = sample.items["drawn"]
        for part in (order, shown):  # each table corrects its own priorities, and keeps its share
            drawn[part] = 1 / importance_weights(drawn[part], beta=1)
        return sample, np.hstack([order, shown]).ravel()

    def _from_queue(self, sample: Sample, count: int) -> tuple[Columns, list[Any]]:
        arrays, stored = {**sample.items, **sample.columns}, {}
        if (frame := self._layout.frame) is not None:
            shape = (*sample.columns["flags"].shape, *frame.shape)
            stored["observation"] = self._host.empty(shape, frame.dtype)
            sample.windows(self._layout, stored["observation"].numpy())
        stored |= {k: self._host.tensor(arrays[k]) for k in self._kind._fields if k in arrays}
        parts = _split(stored, 1 if self.prepares_ahead else count)
        return sample.items, [*zip(parts, itertools.repeat([]))]


def _split(payload: Any, count: int) -> Iterator[Any]:
    """Yields `count` equal parts of a nested payload, with each tensor split on its first axis."""
    if count == 1:
        yield payload
        return
    tensors = [x for x in leaves(payload) if isinstance(x, Tensor)]
    parts = {id(x): x.chunk(count) if x.ndim else [x] * count for x in tensors}
    for number in range(count):
        yield map_leaves(lambda x: parts[id(x)][number], payload, Tensor)  # noqa: B023
