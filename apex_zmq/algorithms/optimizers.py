"""Optimizers and target updates, as direct calls of torch's kernels.

The classes in `torch.optim` import the compiler, which adds a second or more to a run's start,
and their bookkeeping costs a small network as much as the step itself. Even the function
`torch.optim.adam.adam` takes over twice as long as its kernel. A test holds the results equal.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from apex_zmq.algorithms.diagnosis import note_gradients
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.algorithms.settings import Settings
from apex_zmq.capture import opaque

_MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("square_avg", "grad_avg")}


class Optimizer:
    """Adam, AdamW or RMSProp, with gradient clipping, as the settings say."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        settings: Settings,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self._settings = settings
        self._betas = betas
        self._all = list(parameters)
        self._state = {
            kind: {parameter: torch.zeros_like(parameter) for parameter in self._all}
            for kind in _MOMENTS[settings.optimizer]
        }
        self._flags: list[bool] = []
        self.follow_freezing()
        self._steps = self._all[0].new_zeros(())
        if settings.optimizer == "adam":
            self._state["step"] = dict.fromkeys(self._all, self._steps)

    def follow_freezing(self) -> bool:
        """Limits `parameters` to those that require a gradient. Returns whether the set changed."""
        flags, before = [parameter.requires_grad for parameter in self._all], self._flags
        if flags != before:
            self._flags, self.parameters = flags, list(itertools.compress(self._all, flags))
            kinds = _MOMENTS[self._settings.optimizer]
            self._moments = [[self._state[kind][p] for p in self.parameters] for kind in kinds]
        return flags != before

    def gradients(self, loss: Tensor, group: LearnerGroup = ALONE) -> list[Tensor]:
        """Returns the gradient for each of `parameters`, averaged over the learners."""
        found = opaque.gradients(loss, self.parameters)
        if group.size == 1:
            return found
        return self.unflatten(group.average(torch.cat([x.flatten() for x in found])))

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        """Splits a vector into one tensor for each of `parameters`."""
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        return [part.view(p.shape) for part, p in zip(parts, self.parameters, strict=True)]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        settings = self._settings
        note_gradients(gradients)
        # The fused kernel reads memory in order, so a gradient must be laid out as its parameter.
        grads = [
            grad if grad.stride() == p.stride() else torch.empty_like(p).copy_(grad)
            for grad, p in zip(gradients, self.parameters, strict=True)
        ]
        if settings.max_grad_norm is not None:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
            scale = (settings.max_grad_norm / (norm + 1e-6)).clamp(max=1)
            grads = [grad * scale for grad in grads]
        if settings.optimizer == "rmsprop":
            self._centred_rmsprop(grads, rate)
            return
        self._steps += 1
        (torch._fused_adamw_ if settings.weight_decay else torch._fused_adam_)(
            _in_memory_order(self.parameters),
            _in_memory_order(grads),
            _in_memory_order(self._moments[0]),
            _in_memory_order(self._moments[1]),
            [],
            [self._steps] * len(grads),
            lr=rate,
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=settings.weight_decay,
            eps=settings.optimizer_epsilon,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> Iterator[tuple[Tensor, str, Tensor]]:
        """Yields each parameter with the name and the value of each of its running statistics."""
        for kind, tensors in self._state.items():
            for parameter, tensor in tensors.items():
                yield parameter, kind, tensor

    def _centred_rmsprop(self, grads: list[Tensor], rate: Tensor) -> None:
        """Centred RMSProp. Unlike torch's, it clamps a variance that rounds below 0."""
        squares, means = self._moments
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 0.05)
        torch._foreach_lerp_(means, grads, 0.05)
        spread = torch._foreach_addcmul(squares, means, means, -1)
        torch._foreach_clamp_min_(spread, 0)
        torch._foreach_add_(spread, self._settings.optimizer_epsilon)
        torch._foreach_sqrt_(spread)
        if self._settings.weight_decay:
            kept = 1 - self._settings.weight_decay * rate
            for parameter in self.parameters:
                parameter.mul_(kept)
        torch._foreach_addcdiv_(self.parameters, [grad * rate for grad in grads], spread, -1)


def _in_memory_order(tensors: list[Tensor]) -> list[Tensor]:
    """Returns contiguous views. The fused kernel would copy any other tensor there and back."""
    return [
        x if x.is_contiguous() else x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
        for x in tensors
    ]


@torch.no_grad()
def move_towards(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Sets target = (1 - rate) target + rate online. Buffers, such as statistics, are copied."""
    ours: list[Tensor] = [*target.parameters()]
    theirs: list[Tensor] = [*online.parameters()]
    if rate < 1:
        torch._foreach_lerp_(ours, theirs, rate)
        ours, theirs = [], []
    for buffer, source in zip(
        [*ours, *target.buffers()], [*theirs, *online.buffers()], strict=True
    ):
        buffer.copy_(source)
