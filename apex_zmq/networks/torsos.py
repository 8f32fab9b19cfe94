"""The layers from a stacked observation to a vector of features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import NetworkSettings
from apex_zmq.envs.spaces import ObservationSpace
from apex_zmq.errors import ConfigError

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
NATURE_MIN_SIDE = 36

# Bytes are scaled as (x - 87) / 64: Pong's background becomes 0, and its ball stands out.
_BYTE_SCALE, _BYTE_SHIFT = 1 / 64, torch.tensor(-87 / 64)


class Torso(nn.Module):
    """[B, D * stack] or [B, H, W, C * stack], as stored -> [B, features] float32."""

    def __init__(self, settings: NetworkSettings, space: ObservationSpace, stack: int) -> None:
        super().__init__()
        self._is_bytes = space.is_bytes
        *sides, channels = space.stored.shape
        channels *= stack
        layers: list[nn.Module] = []
        for width, kernel, stride in settings.convolutions:
            if min(sides) < kernel:
                raise ConfigError(
                    f"network.convolutions: {space.shape} images are too small for these layers"
                )
            layers += [_for_relu(nn.Conv2d(channels, width, kernel, stride)), nn.ReLU(True)]
            channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = channels * math.prod(sides)
        self.dense = dense_layers(inputs, settings.hidden)
        self.features = (inputs, *settings.hidden)[-1]

    def forward(self, observation: Tensor) -> Tensor:
        x = observation.to(torch.float32, copy=self._is_bytes)
        if self._is_bytes:
            torch.add(_BYTE_SHIFT, x, alpha=_BYTE_SCALE, out=x)  # in one pass over the memory
        if len(self.convolutions):
            # Both permutes are views of channels-last memory. Flattening in that order keeps the
            # gradients in it too; in the other order the backward pass takes a third longer.
            x = self.convolutions(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()
        # Rounding to bfloat16 would swamp the small differences between action values.
        with torch.autocast(x.device.type, enabled=False):
            features: Tensor = self.dense(x.flatten(1))
        return features


def dense_layers(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [_for_relu(nn.Linear(inputs, width)), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers)


def _for_relu(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
