"""Checks that a recorded function gives eager torch's results, from the same state and seeds."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from apex_zmq.capture import draws
from apex_zmq.capture.cuda_graph import CudaGraph
from apex_zmq.capture.recording import Recording
from apex_zmq.capture.tape import Tape
from apex_zmq.nests import leaves

# A GPU adds in any order, so two eager calls differ too. The first bound is a share of what the
# call changed, and the second is for rounding.
_CHANGE_TOLERANCE, _ROUNDING = 0.02, 1e-6


def prove(
    call: Callable[[], Any], runner: Tape | CudaGraph, recording: Recording
) -> tuple[Any, str]:
    """Runs `call` and then its recorded form, `runner`. Returns the result, and any mismatch.

    Either way, the weights and generators end up as the eager `call` left them.
    """
    state, drawn = recording.written_state(), []

    def keep_draw(sampler: draws.Sampler, device: torch.device) -> Tensor:
        drawn.append(draws.sample(sampler, device))
        return drawn[-1].clone()

    before = _Saved(state, recording.device)
    with draws.listening(keep_draw):
        result = call()
    after, expected = _Saved(state, recording.device), [x.clone() for x in _tensors(result)]
    try:
        before.restore()
        with torch.inference_mode():
            for (buffer, _), values in zip(runner.draws, drawn, strict=True):
                buffer.copy_(values)
        found = [*state, *_tensors(runner.run())]
        starts = [*before.copies, *map(torch.zeros_like, expected)]
        triples = zip(found, [*after.copies, *expected], starts, strict=True)
        fault = "" if all(_agree(*each) for each in triples) else "gave other results"
    except Exception as error:
        fault = f"raised {error!r}"
    after.restore()
    return result, fault and f"its {runner.path} {fault}"


class _Saved:
    def __init__(self, state: list[Tensor], device: torch.device) -> None:
        self._state, self.copies = state, [tensor.clone() for tensor in state]
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._positions = [generator.get_state() for generator in self._generators]

    def restore(self) -> None:
        for tensor, copy in zip(self._state, self.copies, strict=True):
            tensor.copy_(copy)
        for generator, position in zip(self._generators, self._positions, strict=True):
            generator.set_state(position)


def _tensors(nest: Any) -> list[Tensor]:
    return [x.detach() for x in leaves(nest) if isinstance(x, Tensor)]


def _agree(found: Tensor, expected: Tensor, start: Tensor) -> bool:
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    found, expected, start = (x.double().nan_to_num(0, 0, 0) for x in (found, expected, start))
    rounding = _ROUNDING * (expected.norm() + expected.numel() ** 0.5)
    allowed = _CHANGE_TOLERANCE * (expected - start).norm() + rounding
    return bool((found - expected).norm() <= allowed)
