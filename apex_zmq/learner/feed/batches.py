"""Builds the learner's requests to the replay, and trains on the batches that come back."""

import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample
from apex_zmq.flows import FLOWS
from apex_zmq.learner.feed.data_tables import load_tables
from apex_zmq.learner.feed.gpu_queue import GpuQueue
from apex_zmq.learner.feed.loader import LoadedBatch, Loader
from apex_zmq.learner.feed.request_depth import RequestDepth
from apex_zmq.learner.feed.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.replay.prioritized import weight_unit
from apex_zmq.replay.shard import shard_of
from apex_zmq.transport.messages import PriorityUpdate, Request

_COUNTED = ("steps", "version", "actor")


class Priorities(NamedTuple):
    keys: np.ndarray
    values: Tensor  # in host memory


class Update(NamedTuple):
    items: Columns  # that all learners trained on: steps, and from a queue version and actor
    is_first_use: bool
    seconds: float
    priorities: list[Priorities]  # this learner's; from a GPU, those of the request before


class BatchPipeline:
    """Requests, loads and trains on batches. A second thread may request and load ahead."""

    def __init__(self, trainer: Trainer) -> None:
        self.layout = trainer.algorithm.layout
        self._config = config = trainer.algorithm.config
        self._updates = trainer.algorithm.updates
        self.depth = RequestDepth(config, self.layout, self._updates)
        self.is_unpaced = FLOWS[self.layout.flow].is_unpaced(config)
        self._most_batches = 0  # that one request has asked for
        self._trainer = trainer
        self._group = trainer.group
        self._version = trainer.updates  # once every batch loaded so far has been trained on
        self._gpu = None if trainer.device.type == "cpu" else GpuQueue(trainer.device)
        self.dataset: ReplayShard | None = None  # takes the replay's place in an offline run
        demonstrations = self.held_out = None
        if trainer.algorithm.demonstrations:
            demonstrations, self.held_out = load_tables(trainer.algorithm, self._group.rank)
            if trainer.algorithm.is_offline():
                self.dataset, demonstrations = shard_of(demonstrations, config), None
        is_ahead = not self._gpu and self._group.size == 1
        self.loader = Loader(trainer, prepares_ahead=is_ahead, demonstrations=demonstrations)
        if not self.loader.prepares_ahead:
            trainer.first_step = self.loader.prepare
        self.sampler = make_sampler(config, self.layout, trainer.group, self.loader.copied)
        self._queued: list[Priorities] = []  # on the GPU, of the request under way
        self._unfinished: list[Priorities] = []  # that the GPU has yet to compute and copy back

    def batches_for(self, shards: Collection[str]) -> int:
        """Returns how many batches the next request to these replay shards should ask for."""
        return self.depth.batches(self.loader.expanded_share(shards))

    def request(self, run_id: str, priorities: list[Priorities], batches: int = 1) -> Request:
        """Builds a request for batches, with new priorities and the limit on policy lag."""
        lag, self._most_batches = self._updates.max_policy_lag, max(self._most_batches, batches)
        last, updates = self._version + batches * self._updates.per_batch - 1, []
        if priorities:
            keys, values = zip(*priorities, strict=True)
            joined = torch.cat(values).numpy()
            updates.append(PriorityUpdate(keys=np.concatenate(keys), priorities=joined))
            if self.loader.demonstrations:
                self.loader.demonstrations.update(updates[0].keys, joined)
        return Request(
            run_id=run_id,
            rank=self._group.rank,
            learners=self._group.size,
            updates=updates,
            batches=batches,
            version=self._version,
            oldest_version=0 if lag is None else max(0, last - lag),
        )

    def draw(
        self, replay: ReplayShard, priorities: list[Priorities], batches: int = 1
    ) -> list[LoadedBatch]:
        """Returns batches from a replay in this process."""
        sample = self.sampler.draw(replay, self.request("", priorities, batches))
        return self.load(sample) if sample else []

    def load(self, sample: Sample) -> list[LoadedBatch]:
        """Splits the replay's sample into batches. All must be trained on, in their order."""
        batches = self.loader.load(sample)
        self._version += len(batches) * self._updates.per_batch
        return batches

    def train(self, loaded: LoadedBatch, env_steps: int = 0) -> Iterator[Update]:
        """Trains on a batch, and yields each gradient update. Ends early at `stop.updates`."""
        trainer, items, began = self._trainer, loaded.items, time.monotonic()
        counted = {name: items[name][None] for name in _COUNTED if name in items}
        if self._group.size > 1:
            own = torch.from_numpy(np.concatenate([*counted.values()], dtype=np.int64))
            counted = dict(
                zip(counted, self._group.gather(own).numpy().swapaxes(0, 1), strict=True)
            )
        parts, started = trainer.minibatches(len(items["steps"])), began
        for number, values in enumerate(trainer.train(self._on_device(loaded), env_steps)):
            part = parts[number % len(parts)]
            priorities = [] if values is None else [Priorities(items["key"][part], values)]
            if self._gpu is not None:
                self._queued += priorities
                is_last = loaded.is_last and number == self._updates.per_batch - 1
                priorities = self._swap_for_finished(self._gpu) if is_last else []
            own_items = {name: array[:, part].ravel() for name, array in counted.items()}
            yield Update(own_items, number < len(parts), time.monotonic() - began, priorities)
            began = time.monotonic()
            if trainer.updates == self._config.stop.updates:
                return
        self.depth.record_batch(began - started, is_last=loaded.is_last)

    def take_device_report(self) -> dict[str, Any]:
        """Returns the fields about the device for one line of metrics."""
        waits = {} if self._gpu is None else {"gpu_wait_share": self._gpu.take_wait_share()}
        config, path = self._config, self._trainer.path
        is_unasked = config.learner.capture is None and config.has_own_policy and path == "eager"
        fields = {"device": str(self._trainer.device), "update_path": path}
        may_capture = is_unasked and self._group.size == 1
        return {
            **fields,
            "may_capture": may_capture,
            "batches_per_request": self._most_batches,
            **waits,
        }

    def _on_device(self, loaded: LoadedBatch) -> Any:
        if self.loader.prepares_ahead:
            return loaded.payload
        stored = self.loader.unload(loaded.payload, loaded.writes)
        if self._group.size > 1 and "weight" in stored:  # as in one batch of all learners' items
            beta = self._config.replay.beta
            own = weight_unit(loaded.items["drawn"] ** -beta, beta)
            units = self._group.gather(torch.from_numpy(own)).numpy().ravel()
            stored["weight"] = stored["weight"] * (own / weight_unit(units, beta)).item()
        return stored

    def _swap_for_finished(self, gpu: GpuQueue) -> list[Priorities]:
        """Starts to copy this request's priorities from the GPU, and returns the last request's."""
        copies = []
        if self._queued:
            keys, values = zip(*self._queued, strict=True)
            joined = torch.cat(values).to("cpu", non_blocking=True)
            copies.append(Priorities(np.concatenate(keys), joined))
        gpu.wait_for_previous_request()
        finished, self._unfinished, self._queued = self._unfinished, copies, []
        return finished
