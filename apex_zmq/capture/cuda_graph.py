"""Runs a recorded function on a GPU as one CUDA graph."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from apex_zmq.capture import draws
from apex_zmq.capture.recording import Recording


class CudaGraph:
    path = "cuda graph"

    def __init__(self, function: Callable[..., Any], inputs: Any, recording: Recording) -> None:
        """Captures `function(*inputs)`. No kernel runs, so weights and generators are unchanged."""
        self._operations = len(recording.operations)
        self.draws = [
            (torch.empty(place.shape, dtype=place.dtype, device=recording.device), sampler)
            for place, sampler in recording.draws
        ]
        buffers = (buffer for buffer, _ in self.draws)
        try:
            with draws.listening(lambda *_: next(buffers)):
                self._graph, self._result = _capture(lambda: function(*inputs))
        except Exception:
            # Torch's generator refuses to draw after a broken capture, until one has ended well.
            with warnings.catch_warnings(action="ignore"):  # that this graph is empty
                _capture(lambda: None)
            raise

    def __len__(self) -> int:
        return self._operations

    def draw(self) -> None:
        for buffer, sampler in self.draws:
            buffer.copy_(torch.from_numpy(sampler()), non_blocking=True)

    def run(self) -> Any:
        self._graph.replay()
        return self._result


def _capture(function: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph = torch.cuda.CUDAGraph()
    # Other threads go on using the GPU meanwhile. A broken capture would leave its own stream
    # as the current one, which the outer context puts right.
    capturing = torch.cuda.graph(graph, capture_error_mode="thread_local")
    with torch.cuda.stream(torch.cuda.current_stream()), capturing:
        return graph, function()
