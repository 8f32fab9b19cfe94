"""The way from a sample to the learner's device and through its updates, and of priorities back."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.gpu_streams import GpuStreams
from apex_zmq.learner.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.shard import ReplayShard
from apex_zmq.transport.messages import PriorityUpdate, Request

_COUNTED = ("steps", "version", "actor")


class Loaded(NamedTuple):
    items: Columns
    payload: Any  # what the algorithm prepared; for a GPU or a team, the batch
    copied: torch.cuda.Event | None


class Priorities(NamedTuple):
    keys: np.ndarray
    values: Tensor  # in host memory

    def message(self) -> PriorityUpdate:
        return PriorityUpdate(keys=self.keys, priorities=self.values.numpy())


class Update(NamedTuple):
    items: Columns  # that the whole team trained on: steps, and from a queue version and actor
    is_first_use: bool
    seconds: float
    priorities: list[Priorities]  # this learner's; on a GPU, those of the update before


class BatchPipeline:
    """`request`, `load` and the dealer may run ahead on other threads."""

    def __init__(self, trainer: Trainer) -> None:
        self.layout = trainer.algorithm.layout
        self.sampler = make_sampler(trainer.algorithm.config, self.layout, trainer.group)
        self._trainer = trainer
        self._group = trainer.group
        self._updates = trainer.algorithm.updates
        self._version = trainer.updates  # once every batch loaded so far has been trained on
        self._gpu = None if trainer.device.type == "cpu" else GpuStreams(trainer.device)
        self._prepares_ahead = self._gpu is None and self._group.size == 1
        self._unfinished: list[Priorities] = []  # that the GPU has yet to compute and copy back

    def request(self, run_id: str, priorities: list[Priorities]) -> Request:
        """For a batch that will still be fresh enough at the last update that uses it."""
        lag, last = self._updates.max_policy_lag, self._version + self._updates.per_batch - 1
        return Request(
            run_id=run_id,
            leads=self._group.rank == 0,
            updates=[each.message() for each in priorities],
            version=self._version,
            oldest_version=0 if lag is None else max(0, last - lag),
        )

    def draw(self, replay: ReplayShard, priorities: list[Priorities]) -> Loaded | None:
        """From a replay in this process."""
        sample = self.sampler.draw(replay, self.request("", priorities))
        return self.load(sample) if sample else None

    def load(self, sample: Sample) -> Loaded:
        self._version += self._updates.per_batch
        arrays, kind = sample.unpack(self.layout), self._trainer.algorithm.batch_class
        batch = kind(*(torch.from_numpy(arrays[name]) for name in kind._fields))
        if self._gpu is not None:
            return Loaded(sample.items, *self._gpu.upload(batch))
        payload = self._trainer.prepare(batch) if self._prepares_ahead else batch
        return Loaded(sample.items, payload, None)

    def train(self, loaded: Loaded) -> Iterator[Update]:
        """Makes all of the batch's updates, unless `stop.updates` comes first."""
        trainer, items, prepared = self._trainer, loaded.items, self._prepared(loaded)
        names = [name for name in _COUNTED if name in items]
        own = torch.from_numpy(np.stack([items[name] for name in names], dtype=np.int64))
        counted = self._group.gather(own).numpy()
        for number, part in enumerate(trainer.parts(len(items["steps"]))):
            began, values = time.monotonic(), trainer.update(prepared, part)
            priorities = [] if values is None else [Priorities(items["key"][part], values)]
            if self._gpu is not None:
                priorities = self._swap_for_finished(priorities, self._gpu)
            yield Update(
                {name: counted[:, i, part].ravel() for i, name in enumerate(names)},
                number < self._updates.minibatches,
                time.monotonic() - began,
                priorities,
            )
            if trainer.updates == trainer.algorithm.config.stop.updates:
                return

    def take_device_report(self) -> dict[str, Any]:
        """Returns the fields about the device for one line of metrics."""
        waits = {} if self._gpu is None else {"gpu_wait_share": self._gpu.take_wait_share()}
        return {"device": str(self._trainer.device), **waits}

    def _prepared(self, loaded: Loaded) -> Any:
        batch = loaded.payload
        if self._prepares_ahead:
            return batch
        if self._gpu is not None and loaded.copied is not None:
            self._gpu.receive(batch, loaded.copied)
        if self._group.size > 1 and not self.layout.queued:  # the largest weight of all becomes 1
            least = self._group.gather(torch.tensor(loaded.items["drawn"].min()))
            beta = self._trainer.algorithm.config.replay.beta
            batch.weight.mul_(float(least.min() / least[self._group.rank]) ** beta)
        return self._trainer.prepare(batch)

    def _swap_for_finished(self, queued: list[Priorities], gpu: GpuStreams) -> list[Priorities]:
        """Only this thread waits for the GPU, so that the loaders go on unpacking meanwhile."""
        copies = [Priorities(keys, values.to("cpu", non_blocking=True)) for keys, values in queued]
        gpu.wait_for_previous_update()
        finished, self._unfinished = self._unfinished, copies
        return finished
