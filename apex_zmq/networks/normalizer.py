"""Running means and deviations. They are buffers, so they travel and are saved with the weights."""

import math

import torch
from torch import Tensor, nn

_LEAST_STD = 1e-3


class Normalizer(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.measured_size = 1 + 2 * math.prod(shape)
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt().clamp(min=_LEAST_STD).float()

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean.float()) / self.std

    def restore(self, normalized: Tensor) -> Tensor:
        return normalized * self.std + self.mean.float()

    def measure(self, values: Tensor, weight: Tensor) -> Tensor:
        """Returns the count, means and variances in one vector, of [B, T, *shape] with [B, T]
        weights.
        """
        weight = weight.flatten()
        values, count = values.reshape(len(weight), -1).float(), weight.sum()
        share = weight / count.clamp(min=1)
        mean = share @ values
        return torch.cat([count[None], mean, share @ (values - mean) ** 2])

    def absorb(self, measured: Tensor) -> None:
        """Adds what `measure` found, here or on an actor (Chan et al., 1979)."""
        count = measured[0].double()
        mean, variance = measured[1:].double().view(2, *self.mean.shape)
        self.count += count
        share, shift = count / self.count[0].clamp(min=1), mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)

    @torch.no_grad()
    def absorb_behind(self, layer: nn.Linear, measured: Tensor) -> None:
        """Also rescales the layer, so that its restored outputs stay (van Hasselt et al., 2016).

        Otherwise values would grow with statistics that are taken from them, without bound.
        """
        std, mean = self.std, self.mean.clone()
        self.absorb(measured)
        ratio = std / self.std
        layer.weight.mul_(ratio)
        layer.bias.mul_(ratio).add_((mean - self.mean) / self.std)
