"""Keeps a user's module out of a recording of torch calls: it runs in Python each time instead.

The autograd graph is cut at the module's output. The recorded backward pass gives the gradient
there, and a second Python call takes it through the module, as eager torch would.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_thread = threading.local()


@dataclass(frozen=True)
class Opaque:
    """Stands for one call of a user's module among the operations of a recording."""

    modules: tuple[int, ...]  # the `id` of each module that it calls
    run: Callable[[list[Tensor]], list[Tensor]] = field(compare=False)

    overloadpacket = None
    tags = (torch.Tag.nondeterministic_seeded,)  # so that it is never left out, or tried twice


Listener = Callable[[Opaque, list[Tensor]], list[Tensor]]


class _Cut(NamedTuple):
    module: nn.Module
    leaf: Tensor  # the module's output without its graph, as the package's layers see it
    latest: list[Tensor]  # the module's own output, with its graph


@contextmanager
def recorded_by(listener: Listener | None) -> Iterator[None]:
    _thread.listener, _thread.cuts = listener, []
    try:
        yield
    finally:
        _thread.listener, _thread.cuts = None, []


def call(module: nn.Module, function: Callable[..., Tensor], inputs: list[Tensor]) -> Tensor:
    """Returns `function(inputs)`, which must call `module`. No gradient reaches the inputs."""
    if not (listener := getattr(_thread, "listener", None)):
        return function(inputs)
    is_trained = torch.is_grad_enabled()
    latest: list[Tensor] = []
    weights = [(weight, weight.data) for weight in module.parameters()]

    def run(given: list[Tensor]) -> list[Tensor]:
        with torch.inference_mode(False), torch.set_grad_enabled(is_trained):
            latest[:] = [function([x.clone() for x in given])]
            for weight, data in weights:  # the optimizer's step reads them where they were
                if weight.data_ptr() != data.data_ptr():
                    weight.data = data.copy_(weight.data)
        return latest

    (output,) = listener(Opaque((id(module),), run), inputs)
    if is_trained and any(weight.requires_grad for weight, _ in weights):
        _thread.cuts.append(_Cut(module, output.requires_grad_(), latest))
        return output.clone()  # a copy, since the next layer may overwrite it
    return output


def gradients(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Returns the gradient for each of the parameters, and zeros for one that the loss ignores."""
    cuts: list[_Cut] = getattr(_thread, "cuts", [])
    if not cuts:
        return _gradients([loss], parameters)
    hidden = {id(weight) for cut in cuts for weight in cut.module.parameters()}
    theirs = [p for p in parameters if id(p) in hidden]
    ours = [p for p in parameters if id(p) not in hidden]
    found = torch.autograd.grad(loss, [*ours, *(cut.leaf for cut in cuts)], allow_unused=True)
    reached = [(cut, x) for cut, x in zip(cuts, found[len(ours) :], strict=True) if x is not None]
    known: dict[Tensor, Any] = dict(zip(ours, found, strict=False))

    def run(given: list[Tensor]) -> list[Tensor]:
        with torch.inference_mode(False):
            outputs = (cut.latest.pop() for cut, _ in reached)
            pairs = [(y, x.clone()) for y, x in zip(outputs, given, strict=True) if y.requires_grad]
            return _gradients([y for y, _ in pairs], theirs, [x for _, x in pairs])

    if reached and theirs:
        backward = Opaque(tuple(id(cut.module) for cut, _ in reached), run)
        known |= dict(zip(theirs, _thread.listener(backward, [x for _, x in reached]), strict=True))
    return [torch.zeros_like(p) if known.get(p) is None else known[p] for p in parameters]


def _gradients(
    ends: list[Tensor], parameters: Sequence[Tensor], starts: list[Tensor] | None = None
) -> list[Tensor]:
    """Returns the gradients of `ends`, and zeros for each parameter that has none.

    A user's module may have frozen a parameter in this very call, or have returned a constant.
    """
    live = [p for p in parameters if p.requires_grad and ends]
    found = iter(torch.autograd.grad(ends, live, starts, materialize_grads=True) if live else ())
    return [next(found) if p.requires_grad and ends else torch.zeros_like(p) for p in parameters]


def bind(opaque: Opaque, inputs: list[Tensor], outputs: list[Tensor]) -> Callable[[], None]:
    """Returns a function that runs the module on `inputs` and copies its results to `outputs`."""

    def run() -> None:
        for output, value in zip(outputs, opaque.run(inputs), strict=True):
            output.copy_(value)

    return run
