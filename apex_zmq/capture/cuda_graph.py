"""Replays a function on a GPU as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

from apex_zmq.capture import draws
from apex_zmq.capture.recording import Recording


class CudaGraph:
    def __init__(self, function: Callable[..., Any], inputs: Any, recording: Recording) -> None:
        """Capturing runs no kernel, so it changes no weight and draws no random number."""
        self._operations = len(recording.operations)
        self._draws = [
            (slot.view_of(recording.storages[slot.storage]), sampler)
            for slot, sampler in recording.draws
        ]
        buffers = (buffer for buffer, _ in self._draws)
        self._graph = torch.cuda.CUDAGraph()
        # The prefetch threads go on copying batches meanwhile.
        capturing = torch.cuda.graph(self._graph, capture_error_mode="thread_local")
        with draws.listening(lambda *_: next(buffers)), capturing:
            self._result = function(*inputs)

    def __len__(self) -> int:
        return self._operations

    def replay(self) -> Any:
        for buffer, sampler in self._draws:
            buffer.copy_(draws.sample(sampler, buffer.device))
        self._graph.replay()
        return self._result
