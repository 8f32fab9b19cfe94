"""Measures what explains a run that does not learn, by watching one update now and then.

A watched update is a real one, which runs eagerly. So the others, which are recorded, pay nothing.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RELUS = {nn.functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
_WATCHING: ContextVar["Diagnosis | None"] = ContextVar("diagnosis", default=None)


class Diagnosis(TorchFunctionMode):
    """The context in which an update is watched. It never waits for a GPU, until `results`."""

    def __init__(self) -> None:
        super().__init__()
        self.gradients: list[Tensor] = []  # the norm of each tensor's
        self.explained_variance: Tensor | None = None
        self._dead: list[Tensor] = []  # for each ReLU layer, whether each unit gave only 0

    def __enter__(self) -> Self:
        self._token = _WATCHING.set(self)
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        _WATCHING.reset(self._token)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function in _RELUS and result.requires_grad and result.ndim > 1:
            self._dead.append(_highest_of_each_unit(result.detach()).flatten() <= 0)
        return result

    def results(self) -> dict[str, float]:
        """Returns the metrics that the update gave cause for."""
        found = {}
        if self.gradients:
            found["gradient_norm"] = float(torch.stack(self.gradients).norm())
        if self.explained_variance is not None:
            found["explained_variance"] = float(self.explained_variance)
        if self._dead:
            found["dead_units"] = float(torch.cat(self._dead).float().mean())
        return found


def is_watching() -> bool:
    return _WATCHING.get() is not None


def note_gradients(gradients: Sequence[Tensor]) -> None:
    if diagnosis := _WATCHING.get():
        diagnosis.gradients += [gradient.norm() for gradient in gradients]


def note_values(
    values: Tensor,
    targets: Tensor,
    is_step: Tensor | None = None,
    expectation: Callable[[Tensor], Tensor] = lambda x: x,
) -> None:
    """Gives a watched update its explained variance, 1 - var(targets - values) / var(targets).

    `expectation` turns either into one number for each step. Only those with `is_step` count.
    """
    if diagnosis := _WATCHING.get():
        values, targets = expectation(values.detach()), expectation(targets.detach())
        share = torch.ones_like(targets) if is_step is None else is_step.float()
        share = share / share.sum()

        def variance(x: Tensor) -> Tensor:
            return (share * (x - (share * x).sum()) ** 2).sum()

        diagnosis.explained_variance = 1 - variance(targets - values) / variance(targets)


def _highest_of_each_unit(outputs: Tensor) -> Tensor:
    """Reduces over the batch: a convolution's unit is a channel, and any other's is a column."""
    if outputs.ndim > 3:
        return outputs.movedim(1, 0).flatten(1).amax(1)
    # Of [critics, B, units] or [B, quantiles, units], the batch is the longer axis.
    return outputs.amax(max(range(outputs.ndim - 1), key=outputs.size))
