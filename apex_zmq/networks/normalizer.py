"""Running means and deviations. They are buffers, so they travel and are saved with the weights."""

import math

import torch
from torch import Tensor, nn

from apex_zmq.networks.weights import add_buffer

_RESOLUTION = 1e-6  # of the mean; a smaller deviation is float32's rounding
_EARLIER_LEAST_STD = 1e-3


class Normalizer(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor
    least_std: Tensor
    resolution: Tensor

    def __init__(self, shape: tuple[int, ...], least_std: float = 1e-30) -> None:
        super().__init__()
        self.measured_size = 1 + 2 * math.prod(shape)
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        add_buffer(self, "least_std", torch.tensor([least_std]), torch.tensor([_EARLIER_LEAST_STD]))
        add_buffer(self, "resolution", torch.tensor([_RESOLUTION]), torch.zeros(1))

    @property
    def std(self) -> Tensor:
        return (
            self.variance.sqrt()
            .maximum(self.resolution[0] * self.mean.abs())
            .float()
            .maximum(self.least_std[0])
        )

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean.float()) / self.std

    def restore(self, normalized: Tensor) -> Tensor:
        return normalized * self.std + self.mean.float()

    def measure(self, values: Tensor, weight: Tensor) -> Tensor:
        """Returns the count, the means and the variances of the values, in one vector.

        values: [B, T, *shape]; weight: [B, T].
        """
        weight = weight.flatten().double()
        values, count = values.reshape(len(weight), -1).double(), weight.sum()
        share = weight / count.clamp(min=1)
        mean = share @ values
        return torch.cat([count[None], mean, share @ (values - mean) ** 2])

    def absorb(self, measured: Tensor) -> None:
        """Adds moments from `measure` to the running ones (Chan et al., 1979)."""
        count = measured[0]
        mean, variance = measured[1:].view(2, *self.mean.shape)
        self.count += count
        share, shift = count / self.count[0].clamp(min=1), mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)

    @torch.no_grad()
    def absorb_behind(self, layer: nn.Linear, measured: Tensor) -> None:
        """Absorbs moments, and rescales the layer so that its unnormalized outputs stay the same.

        This is PopArt (van Hasselt et al., 2016). Without it, values would grow without bound with
        the statistics that are taken from them.
        """
        std, mean = self.std, self.mean.clone()
        self.absorb(measured)
        ratio = std / self.std
        layer.weight.mul_(ratio)
        layer.bias.mul_(ratio).add_((mean - self.mean) / self.std)
