"""The layers from features to outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from apex_zmq.networks.torsos import dense_layers


class Head(nn.Module):
    """[B, features] -> [B, outputs], in float32 also under mixed precision."""

    def __init__(self, features: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.dense = dense_layers(features, hidden)
        self.output = nn.Linear((features, *hidden)[-1], outputs)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.output(self.dense(features))
        return outputs


class DuelingHead(nn.Module):
    """Q(s, a) = V(s) + A(s, a) - mean A(s, .)  (Wang et al., 2016)."""

    def __init__(self, features: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__()
        self.value = Head(features, hidden, 1)
        self.advantage = Head(features, hidden, actions)

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        q: Tensor = self.value(features) + advantage - advantage.mean(dim=1, keepdim=True)
        return q
