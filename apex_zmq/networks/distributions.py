"""A policy's distribution over actions, from its network's [..., outputs] parameters."""

import math
from typing import Protocol

import torch
from torch import Tensor

from apex_zmq.networks.noise import Noise


class Distribution(Protocol):
    def choose(self, parameters: Tensor, rng: Noise | None) -> Tensor:
        """Samples actions, or without `rng` returns the most likely ones."""

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor: ...

    def entropy(self, parameters: Tensor) -> Tensor: ...

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        """KL(parameters || others)."""


class Categoricals:
    """Independent discrete actions. The parameters are their log-probabilities, concatenated."""

    def __init__(self, counts: tuple[int, ...], stored_shape: tuple[int, ...]) -> None:
        self._counts = list(counts)
        self._stored_shape = stored_shape

    def normalize(self, logits: Tensor) -> Tensor:
        if len(self._counts) == 1:
            return logits.log_softmax(-1)
        return torch.cat([part.log_softmax(-1) for part in logits.split(self._counts, -1)], -1)

    def choose(self, parameters: Tensor, rng: Noise | None) -> Tensor:
        if rng is not None:  # the Gumbel-max trick
            parameters = parameters + rng.gumbel(*parameters.shape)
        if not self._stored_shape:
            return parameters.argmax(-1)
        return torch.stack([part.argmax(-1) for part in parameters.split(self._counts, -1)], -1)

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        if not self._stored_shape:
            return parameters.gather(-1, action.long()[..., None])[..., 0]
        pairs = zip(parameters.split(self._counts, -1), action.long().split(1, -1), strict=True)
        return torch.cat([part.gather(-1, index) for part, index in pairs], -1).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum(-1)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        return (parameters.exp() * (parameters - others)).sum(-1)


class Gaussians:
    """A diagonal Gaussian. The parameters are the means, then the log standard deviations.

    The learner sees actions as they were drawn; only the environment gets them clipped.
    """

    _LOG_ROOT_TAU = math.log(math.tau) / 2

    def choose(self, parameters: Tensor, rng: Noise | None) -> Tensor:
        mean, log_std = parameters.chunk(2, -1)
        if rng is None:
            return mean
        return mean + log_std.exp() * rng.normal(*mean.shape)

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        mean, log_std = parameters.chunk(2, -1)
        return -(((action - mean) / log_std.exp()) ** 2 / 2 + log_std + self._LOG_ROOT_TAU).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return (parameters.chunk(2, -1)[1] + 0.5 + self._LOG_ROOT_TAU).sum(-1)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        (mean, log_std), (other_mean, other_log_std) = parameters.chunk(2, -1), others.chunk(2, -1)
        spread = ((2 * log_std).exp() + (mean - other_mean) ** 2) / (2 * other_log_std).exp()
        return (other_log_std - log_std + (spread - 1) / 2).sum(-1)


class CategoricalsAndGaussians:
    """Actions with independent discrete and continuous parts. The discrete parts come first."""

    def __init__(self, counts: tuple[int, ...]) -> None:
        self.categoricals, self._gaussians = Categoricals(counts, (len(counts),)), Gaussians()
        self._parts, self._logits = len(counts), sum(counts)

    def choose(self, parameters: Tensor, rng: Noise | None) -> Tensor:
        chosen = (kind.choose(own, rng).float() for kind, own in self._split(parameters))
        return torch.cat([*chosen], dim=-1)

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        pairs = zip(self._split(parameters), action.tensor_split([self._parts], -1), strict=True)
        return torch.add(*(kind.log_prob(own, part) for (kind, own), part in pairs))

    def entropy(self, parameters: Tensor) -> Tensor:
        return torch.add(*(kind.entropy(own) for kind, own in self._split(parameters)))

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        pairs = zip(self._split(parameters), self._split(others), strict=True)
        return torch.add(*(kind.kl(own, other) for (kind, own), (_, other) in pairs))

    def _split(self, parameters: Tensor) -> list[tuple[Distribution, Tensor]]:
        logits, rest = parameters[..., : self._logits], parameters[..., self._logits :]
        return [(self.categoricals, logits), (self._gaussians, rest)]
