"""Torch's optimizer kernels, called directly.

The classes in `torch.optim` import the compiler, which adds a second or more to a run's start,
and their bookkeeping costs a small network as much as the step itself.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from apex_zmq.algorithms.base import Settings

_MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("square_avg", "grad_avg")}


class Optimizer:
    def __init__(self, network: nn.Module, settings: Settings) -> None:
        self._settings = settings
        self._names = [name for name, _ in network.named_parameters()]
        self.parameters: list[Tensor] = list(network.parameters())
        self._state = {
            kind: [torch.zeros_like(parameter) for parameter in self.parameters]
            for kind in _MOMENTS[settings.optimizer]
        }
        if settings.optimizer == "adam":
            self._state["step"] = [parameter.new_zeros(()) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """One gradient for each of `parameters`, with its strides. They may be overwritten."""
        settings, state, grads = self._settings, self._state, list(gradients)
        if settings.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
            torch._foreach_mul_(grads, (settings.max_grad_norm / (norm + 1e-6)).clamp(max=1))
        if settings.optimizer == "adam":
            adam(
                *(self.parameters, grads, state["exp_avg"], state["exp_avg_sq"], [], state["step"]),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0,
                eps=settings.optimizer_epsilon,
                maximize=False,
            )
        else:
            self._centred_rmsprop(grads, rate)

    def _centred_rmsprop(self, grads: list[Tensor], rate: float) -> None:
        """Not torch's, which takes the root of a variance that can round below 0."""
        squares, means = self._state["square_avg"], self._state["grad_avg"]
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 0.05)
        torch._foreach_lerp_(means, grads, 0.05)
        spread = torch._foreach_addcmul(squares, means, means, -1)
        torch._foreach_clamp_min_(spread, 0)
        torch._foreach_add_(spread, self._settings.optimizer_epsilon)
        torch._foreach_sqrt_(spread)
        torch._foreach_addcdiv_(self.parameters, grads, spread, -rate)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": tensor
            for kind, tensors in self._state.items()
            for name, tensor in zip(self._names, tensors, strict=True)
        }


def take_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    """What `backward` left, which it lays out like the parameters. None is left behind."""
    gradients = []
    for parameter in parameters:
        gradients.append(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)
        parameter.grad = None
    return gradients
