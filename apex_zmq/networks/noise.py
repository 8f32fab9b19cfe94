"""Noise inside a network. It comes from NumPy, so a seed gives the same on every device."""

import numpy as np
import torch
from torch import Tensor, nn

Rng = np.random.Generator | None  # None for no noise

_INITIAL_SIGMA = 0.5


class RowRng(np.random.Generator):
    """Asks for separate noise in each row, so that environments do not act alike."""


def beside(tensor: Tensor, array: np.ndarray) -> Tensor:
    """`array`, on the tensor's device."""
    return torch.from_numpy(array).to(tensor.device, non_blocking=True)


class NoisyLinear(nn.Linear):
    """A linear layer with learnt, factorised Gaussian noise (Fortunato et al., 2018)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        sigma = _INITIAL_SIGMA / inputs**0.5
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, input: Tensor, rng: Rng = None) -> Tensor:
        if rng is None:
            return super().forward(input)
        rows = (len(input), *[1] * (input.ndim - 2)) if isinstance(rng, RowRng) else ()
        drawn = rng.standard_normal((*rows, sum(self.weight.shape)), np.float32)
        noise = beside(input, np.copysign(np.sqrt(np.abs(drawn)), drawn))
        outward, inward = noise[..., : self.out_features], noise[..., self.out_features :]
        if rows:
            spread = nn.functional.linear(input * inward, self.weight_sigma, self.bias_sigma)
            return super().forward(input).addcmul_(spread, outward)
        weight = self.weight.addcmul(self.weight_sigma, outward.outer(inward))
        return nn.functional.linear(input, weight, self.bias.addcmul(self.bias_sigma, outward))
