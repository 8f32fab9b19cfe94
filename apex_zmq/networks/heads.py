"""The layers from features to outputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.networks.noise import Noise, NoisyLinear
from apex_zmq.networks.torsos import dense_layers

_COSINES = 64


class Head(nn.Module):
    """Dense layers that map [..., features] to [..., outputs]."""

    def __init__(self, features: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.dense = dense_layers(features, hidden)
        self.output = nn.Linear((features, *hidden)[-1], outputs)

    def forward(self, features: Tensor, rng: Noise | None = None) -> Tensor:
        return self.output(self.dense(features))


class NoisyHead(nn.Module):
    """A head whose weights are drawn anew for each call that has an `rng`."""

    def __init__(self, features: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        widths = (features, *hidden)
        self.dense = nn.ModuleList(map(NoisyLinear, widths, hidden))
        self.output = NoisyLinear(widths[-1], outputs)

    def forward(self, features: Tensor, rng: Noise | None = None) -> Tensor:
        for layer in self.dense:
            features = layer(features, rng).relu_()
        return self.output(features, rng)


class ActionHead(nn.Module):
    """Maps [..., features] to [..., actions, size].

    With `dueling` (Wang et al., 2016), it gives V(s) + A(s, a) - mean A(s, .).
    """

    def __init__(
        self,
        features: int,
        hidden: Sequence[int],
        shape: tuple[int, int],
        *,
        dueling: bool,
        noisy: bool,
    ) -> None:
        super().__init__()
        head, self._shape = NoisyHead if noisy else Head, shape
        self.value = head(features, hidden, shape[1]) if dueling else None
        self.advantage = head(features, hidden, math.prod(shape))

    def forward(self, features: Tensor, rng: Noise | None = None) -> Tensor:
        advantage = self.advantage(features, rng).unflatten(-1, self._shape)
        if self.value is None:
            return advantage
        return advantage + (self.value(features, rng).unsqueeze(-2) - advantage.mean(-2, True))


class QuantileHead(nn.Module):
    """Maps [..., features] and [..., K] fractions to [..., actions, K] (Dabney et al., 2018)."""

    frequencies: Tensor

    def __init__(self, features: int, head: nn.Module) -> None:
        super().__init__()
        self.embedding = nn.Linear(_COSINES, features)
        self.head = head
        self.register_buffer("frequencies", np.pi * torch.arange(_COSINES), persistent=False)

    def forward(self, features: Tensor, fractions: Tensor, rng: Noise | None = None) -> Tensor:
        embedded = self.embedding((fractions[..., None] * self.frequencies).cos()).relu()
        return self.head(features.unsqueeze(-2) * embedded, rng)[..., 0].mT
