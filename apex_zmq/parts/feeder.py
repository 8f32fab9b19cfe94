"""The way from a sample to the learner's device, and of priorities back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.algorithms.trainer import Trainer
from apex_zmq.experience.rows import Columns
from apex_zmq.experience.sample import Sample
from apex_zmq.transport.messages import PriorityUpdate, Request


class Loaded(NamedTuple):
    items: Columns
    payload: Any  # on a CPU, what the algorithm prepared; on a GPU, the batch
    copied: torch.cuda.Event | None


class Priorities(NamedTuple):
    keys: np.ndarray
    values: Tensor  # in host memory
    copied: torch.cuda.Event | None

    def message(self) -> PriorityUpdate:
        """May wait for the GPU, so it belongs on the loader's thread."""
        if self.copied is not None:
            self.copied.synchronize()
        return PriorityUpdate(keys=self.keys, priorities=self.values.numpy())


class Feeder:
    """`request` and `load` may run ahead on another thread, and take what work they can."""

    def __init__(self, trainer: Trainer) -> None:
        self.layout = trainer.algorithm.layout
        self._trainer = trainer
        self._device = trainer.device
        self._updates = trainer.algorithm.updates
        self._version = trainer.updates  # once every batch loaded so far has been trained on
        on_gpu = trainer.device.type == "cuda"
        self._copy_stream = torch.cuda.Stream(trainer.device) if on_gpu else None

    def request(self, run_id: str, priorities: list[Priorities]) -> Request:
        """For a batch that will still be fresh enough at the last update that uses it."""
        lag, last = self._updates.max_policy_lag, self._version + self._updates.per_batch - 1
        return Request(
            run_id=run_id,
            updates=[each.message() for each in priorities],
            version=self._version,
            oldest_version=0 if lag is None else max(0, last - lag),
        )

    def load(self, sample: Sample) -> Loaded:
        self._version += self._updates.per_batch
        arrays, kind = sample.unpack(self.layout), self._trainer.algorithm.batch_class
        batch = kind(*(torch.from_numpy(arrays[name]) for name in kind._fields))
        if self._copy_stream is None:
            return Loaded(sample.items, self._trainer.prepare(batch), None)
        # Torch recycles the pinned buffers, each once its copy has finished.
        with torch.cuda.stream(self._copy_stream):
            batch = kind(*(t.pin_memory().to(self._device, non_blocking=True) for t in batch))
        return Loaded(sample.items, batch, self._copy_stream.record_event())

    def prepared(self, loaded: Loaded) -> Any:
        if loaded.copied is None:
            return loaded.payload
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(loaded.copied)
        for tensor in loaded.payload:
            tensor.record_stream(stream)  # or the copy stream could reuse its memory too soon
        return self._trainer.prepare(loaded.payload)

    def send_back(self, keys: np.ndarray, priorities: Tensor) -> Priorities:
        if self._copy_stream is None:
            return Priorities(keys, priorities, None)
        values = priorities.to("cpu", non_blocking=True)
        return Priorities(keys, values, torch.cuda.current_stream(self._device).record_event())
