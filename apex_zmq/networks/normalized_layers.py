"""Dense layers whose activations and weights keep their size (Lyle et al., 2024)."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class NormalizedLayers(nn.Module):
    """`count` networks side by side, which map the same [B, inputs] to [count, B, outputs].

    Each hidden layer is scaled to a root mean square of 1 before its ReLU. The size of its weights
    then changes nothing but how far a step turns them, so `rescale_weights` holds that size fixed.
    """

    def __init__(self, count: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(widths):
            self.weights.append(nn.functional.normalize(torch.randn(count, inputs, outputs), dim=1))
            self.biases.append(torch.zeros(count, 1, outputs))
        self.biases[0].data.normal_(0, 0.5)  # or the norm would hide the size of an input
        for bias in [*self.biases][1:-1]:  # or a layer with no active input would divide 0 by 0
            bias.data.normal_(0, 0.01)
        self.weights[-1].data *= 0.01

    def forward(self, x: Tensor, *, frozen: bool = False) -> Tensor:
        """With `frozen`, no gradient reaches the weights."""
        x = x.expand(len(self.weights[0]), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if frozen:
                weight, bias = weight.detach(), bias.detach()
            x = torch.baddbmm(bias, _rms_norm(x).relu() if depth else x, weight)
        return x

    @torch.no_grad()
    def rescale_weights(self) -> None:
        """Gives each hidden unit's weights a length of 1. Call it after every optimizer step."""
        for weight in [*self.weights][:-1]:
            weight.mul_((weight * weight).sum(1, keepdim=True).rsqrt())


def _rms_norm(x: Tensor) -> Tensor:
    """Is `rms_norm` without an epsilon. On a CPU only this kernel does it in one pass."""
    rows = x.flatten(0, 1)
    length = torch.full_like(rows[:, :1], x.shape[-1] ** 0.5)
    return torch._weight_norm(rows, length, 0).view_as(x)
