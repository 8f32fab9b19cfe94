"""Random numbers for acting and learning, and the layer that has noise in its weights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.capture import draws

_INITIAL_SIGMA = 0.5
_CPU = torch.device("cpu")


class Noise:
    """Draws random tensors, which are fresh even when recorded torch calls are replayed.

    On a CPU they come from the NumPy generator. On a GPU they come from torch's own generator
    there, which makes them inside a CUDA graph; only `draw` still uses NumPy. With `per_row`, noisy
    layers draw for each entry of a batch, so that environments do not act alike.
    """

    def __init__(
        self, generator: np.random.Generator, device: torch.device = _CPU, *, per_row: bool = False
    ) -> None:
        self.generator = generator
        self.device = device
        self.per_row = per_row

    def draw(self, sampler: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Returns what `sampler` draws. It must depend on nothing but the generator."""
        return draws.draw(lambda: sampler(self.generator), self.device)

    @property
    def is_native(self) -> bool:
        return self.device.type != "cpu"

    def uniform(self, *shape: int) -> Tensor:
        """Returns numbers in [0, 1)."""
        if self.is_native:
            return torch.rand(shape, device=self.device)
        return self.draw(lambda generator: generator.random(shape).astype(np.float32))

    def stratified(self, count: int) -> Tensor:
        """Returns one number from each of `count` equal parts of [0, 1)."""
        if self.is_native:
            return (torch.arange(count, device=self.device) + self.uniform(count)) / count
        return self.draw(lambda g: ((np.arange(count) + g.random(count)) / count).astype("f4"))

    def normal(self, *shape: int) -> Tensor:
        if self.is_native:
            return torch.randn(shape, device=self.device)
        return self.draw(lambda generator: generator.standard_normal(shape, np.float32))

    def root_of_normal(self, *shape: int) -> Tensor:
        """Returns sign(x) sqrt(|x|), for standard normal x."""
        if self.is_native:
            values = self.normal(*shape)
            return values.abs().sqrt().copysign(values)
        return self.draw(lambda generator: _signed_root(generator.standard_normal(shape, "f4")))

    def gumbel(self, *shape: int) -> Tensor:
        if self.is_native:
            return -torch.empty(shape, device=self.device).exponential_().log()
        return self.draw(lambda generator: generator.gumbel(size=shape).astype(np.float32))

    def integers(self, below: int, *shape: int) -> Tensor:
        if self.is_native:
            return torch.randint(below, shape, device=self.device)
        return self.draw(lambda generator: generator.integers(below, size=shape))


class NoisyLinear(nn.Linear):
    """A linear layer with learnt, factorised Gaussian noise (Fortunato et al., 2018)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        sigma = _INITIAL_SIGMA / inputs**0.5
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, input: Tensor, rng: Noise | None = None) -> Tensor:
        """Applies the layer with noise drawn from `rng`, or without one with the mean weights."""
        if rng is None:
            return super().forward(input)
        rows = (len(input), *[1] * (input.ndim - 2)) if rng.per_row else ()
        noise = rng.root_of_normal(*rows, sum(self.weight.shape))
        outward, inward = noise[..., : self.out_features], noise[..., self.out_features :]
        if rows:
            spread = nn.functional.linear(input * inward, self.weight_sigma, self.bias_sigma)
            return super().forward(input).addcmul_(spread, outward)
        weight = self.weight.addcmul(self.weight_sigma, outward.outer(inward))
        return nn.functional.linear(input, weight, self.bias.addcmul(self.bias_sigma, outward))


def _signed_root(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(values)), values)
