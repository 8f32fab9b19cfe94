"""Takes samples to the learner's device and through its updates, and priorities back."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.capture.nests import leaves, map_leaves
from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.gpu_streams import GpuStreams
from apex_zmq.learner.request_depth import RequestDepth
from apex_zmq.learner.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.replay.prioritized import importance_weights
from apex_zmq.seeds import Stream, generator
from apex_zmq.transport.messages import PriorityUpdate, Request

_COUNTED = ("steps", "version", "actor")


class LoadedBatch(NamedTuple):
    items: Columns
    payload: Any  # what the algorithm prepared; for a GPU or several learners, the stored rows
    copied: torch.cuda.Event | None


class Priorities(NamedTuple):
    keys: np.ndarray
    values: Tensor  # in host memory


class Update(NamedTuple):
    items: Columns  # that all learners trained on: steps, and from a queue version and actor
    is_first_use: bool
    seconds: float
    priorities: list[Priorities]  # this learner's; on a GPU, those of the update before


class BatchPipeline:
    """`request`, `load` and the sampler may run ahead on other threads."""

    def __init__(self, trainer: Trainer) -> None:
        self.layout = trainer.algorithm.layout
        self._config = config = trainer.algorithm.config
        self._updates = trainer.algorithm.updates
        self.sampler = make_sampler(config, self.layout, trainer.group)
        self.depth = RequestDepth(config, self.layout, self._updates)
        self._trainer = trainer
        self._group = trainer.group
        self._rng = generator(config.seed, Stream.REPLAY, 2)
        self._version = trainer.updates  # once every batch loaded so far has been trained on
        self._gpu = None if trainer.device.type == "cpu" else GpuStreams(trainer.device)
        self._prepares_ahead = self._gpu is None and self._group.size == 1
        self._unfinished: list[Priorities] = []  # that the GPU has yet to compute and copy back

    def request(self, run_id: str, priorities: list[Priorities], batches: int = 1) -> Request:
        """Asks for batches that will still be fresh enough at the last update that uses them."""
        lag = self._updates.max_policy_lag
        last, updates = self._version + batches * self._updates.per_batch - 1, []
        if priorities:
            keys, values = zip(*priorities, strict=True)
            joined = torch.cat(values).numpy()
            updates.append(PriorityUpdate(keys=np.concatenate(keys), priorities=joined))
        return Request(
            run_id=run_id,
            rank=self._group.rank,
            learners=self._group.size,
            updates=updates,
            batches=batches,
            version=self._version,
            oldest_version=0 if lag is None else max(0, last - lag),
        )

    def draw(self, replay: ReplayShard, priorities: list[Priorities]) -> list[LoadedBatch]:
        """Returns batches from a replay in this process. Their number depends on no clock."""
        batches = self.depth.batches if self._config.learner.batches_per_request else 1
        sample = self.sampler.draw(replay, self.request("", priorities, batches))
        return self.load(sample) if sample else []

    def load(self, sample: Sample) -> list[LoadedBatch]:
        """Decompresses and prepares all of a sample's batches together."""
        arrays, size = sample.unpack(self.layout), self._config.learner.batch_size
        count = max(1, len(arrays["steps"]) // size)
        self._version += count * self._updates.per_batch
        if self.layout.rules.replays:
            # A draw comes in the table's order, and one shard after another. If a shard did not
            # answer, it ends in part of a batch, which is left out.
            if (drawn_items := len(arrays["steps"])) > size:
                order = self._rng.permutation(drawn_items)[: count * size]
                arrays = {name: array.take(order, axis=0) for name, array in arrays.items()}
            drawn = arrays["drawn"].reshape(count, -1)
            arrays["weight"] = importance_weights(drawn, self._config.replay.beta).ravel()
        kind, copied = self._trainer.algorithm.batch_class, None
        payload = kind(*(torch.from_numpy(arrays[name]) for name in kind._fields))
        if self._gpu is not None:
            payload, copied = self._gpu.upload(payload)
        elif self._prepares_ahead:
            payload = self._trainer.prepare(payload)
        items = {name: np.split(arrays[name], count) for name in sample.items}
        return [
            LoadedBatch({name: parts[i] for name, parts in items.items()}, part, copied)
            for i, part in enumerate(_split(payload, count))
        ]

    def train(self, loaded: LoadedBatch, env_steps: int = 0) -> Iterator[Update]:
        """Makes all of the batch's updates, unless `stop.updates` comes first."""
        trainer, items, began = self._trainer, loaded.items, time.monotonic()
        counted = {name: items[name][None] for name in _COUNTED if name in items}
        if self._group.size > 1:
            own = torch.from_numpy(np.concatenate([*counted.values()], dtype=np.int64))
            counted = dict(
                zip(counted, self._group.gather(own).numpy().swapaxes(0, 1), strict=True)
            )
        parts, started = trainer.minibatches(len(items["steps"])), began
        for number, values in enumerate(trainer.train(self._prepared(loaded), env_steps)):
            part = parts[number % len(parts)]
            priorities = [] if values is None else [Priorities(items["key"][part], values)]
            if self._gpu is not None:
                priorities = self._swap_for_finished(priorities, self._gpu)
            own_items = {name: array[:, part].ravel() for name, array in counted.items()}
            yield Update(own_items, number < len(parts), time.monotonic() - began, priorities)
            began = time.monotonic()
            if trainer.updates == self._config.stop.updates:
                return
        self.depth.record_batch(began - started)

    def take_device_report(self) -> dict[str, Any]:
        """Returns the fields about the device for one line of metrics."""
        waits = {} if self._gpu is None else {"gpu_wait_share": self._gpu.take_wait_share()}
        return {"device": str(self._trainer.device), "update_path": self._trainer.path, **waits}

    def _prepared(self, loaded: LoadedBatch) -> Any:
        batch = loaded.payload
        if self._prepares_ahead:
            return batch
        if self._gpu is not None and loaded.copied is not None:
            self._gpu.receive(batch, loaded.copied)
        if self._group.size > 1 and self.layout.rules.replays:  # the largest weight becomes 1
            least = self._group.gather(torch.tensor(loaded.items["drawn"].min()))
            share = float(least.min() / least[self._group.rank])
            batch.weight.mul_(share**self._config.replay.beta)
        return self._trainer.prepare(batch)

    def _swap_for_finished(self, queued: list[Priorities], gpu: GpuStreams) -> list[Priorities]:
        """Only this thread waits for the GPU, so that the others go on unpacking meanwhile."""
        copies = [Priorities(keys, values.to("cpu", non_blocking=True)) for keys, values in queued]
        gpu.wait_for_previous_update()
        finished, self._unfinished = self._unfinished, copies
        return finished


def _split(payload: Any, count: int) -> Iterator[Any]:
    """Yields `count` nests that each have an equal part of every tensor's rows."""
    if count == 1:
        yield payload
        return
    tensors = [x for x in leaves(payload) if isinstance(x, Tensor)]
    parts = {id(x): x.chunk(count) if x.ndim else [x] * count for x in tensors}
    for number in range(count):
        yield map_leaves(lambda x: parts[id(x)][number], payload)  # noqa: B023
