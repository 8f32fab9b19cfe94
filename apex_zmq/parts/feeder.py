"""The way from a sample to the learner's device, and of priorities back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.algorithms.base import Batch
from apex_zmq.algorithms.trainer import Trainer
from apex_zmq.experience.sample import Sample
from apex_zmq.transport.messages import PriorityUpdate


class Loaded(NamedTuple):
    keys: np.ndarray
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
    """`load` may run ahead on another thread, and takes as much of the work as it can."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._device = trainer.device
        self._layout = trainer.algorithm.layout
        on_gpu = trainer.device.type == "cuda"
        self._copy_stream = torch.cuda.Stream(trainer.device) if on_gpu else None

    def load(self, sample: Sample) -> Loaded:
        arrays = {"weight": sample.weights, **sample.unpack(self._layout)}
        batch = Batch(*(torch.from_numpy(arrays[name]) for name in Batch._fields))
        if self._copy_stream is None:
            return Loaded(sample.keys, self._trainer.prepare(batch), None)
        # Torch recycles the pinned buffers, each once its copy has finished.
        with torch.cuda.stream(self._copy_stream):
            batch = Batch(*(t.pin_memory().to(self._device, non_blocking=True) for t in batch))
        return Loaded(sample.keys, batch, self._copy_stream.record_event())

    def train(self, loaded: Loaded) -> Priorities:
        if loaded.copied is None:
            return Priorities(loaded.keys, self._trainer.update(loaded.payload), None)
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(loaded.copied)
        for tensor in loaded.payload:
            tensor.record_stream(stream)  # or the copy stream could reuse its memory too soon
        priorities = self._trainer.update(self._trainer.prepare(loaded.payload))
        values = priorities.to("cpu", non_blocking=True)
        return Priorities(loaded.keys, values, stream.record_event())
