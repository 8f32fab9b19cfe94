"""The layers from a stacked observation to a vector of features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import NetworkSettings
from apex_zmq.envs.observations import Composite, Leaf, ObservationSpace
from apex_zmq.networks import convolutions, senses
from apex_zmq.networks.own_torso import OwnTorso

# Bytes are scaled as (x - 87) / 64: Pong's background becomes 0, and its ball stands out.
_BYTE_SCALE, _BYTE_SHIFT = 1 / 64, torch.tensor(-87 / 64)


class Torso(nn.Module):
    """[B, ...] stacked, as stored -> [B, features] float32.

    Each image of a composite space has convolutions of its own. The dense layers see every part.
    """

    def __init__(self, settings: NetworkSettings, space: ObservationSpace, stack: int) -> None:
        super().__init__()
        self._space = space
        self.own = OwnTorso(settings, space, stack) if ":" in settings.torso else None
        if self.own:
            inputs = self.own.features
        elif isinstance(space, Composite):
            made = [_layers(settings, part.leaf, stack) for part in space.parts]
            self.branches = nn.ModuleList(layers for layers, _ in made)
            inputs = sum(math.prod(shape) for _, shape in made)
        else:
            self.convolutions, shape = _layers(settings, space, stack)
            inputs = math.prod(shape)
        self.dense = dense_layers(inputs, settings.hidden)
        self.features = (inputs, *settings.hidden)[-1]

    def forward(self, observation: Tensor) -> Tensor:
        space = self._space
        if self.own:
            x = self.own(senses.split(observation, space))
        elif isinstance(space, Composite):
            parts = zip(senses.split(observation, space), space.parts, self.branches, strict=True)
            x = torch.cat([_flat(x, part.leaf, layers) for x, part, layers in parts], dim=1)
        else:
            x = _flat(observation, space, self.convolutions)
        # Rounding to bfloat16 would swamp the small differences between action values.
        with torch.autocast(x.device.type, enabled=False):
            features: Tensor = self.dense(x)
        return features


def _layers(settings: NetworkSettings, leaf: Leaf, stack: int) -> convolutions.Made:
    """An image that is too small for the convolutions goes without."""
    *sides, channels = leaf.stored.shape
    shape, layers = (channels * stack, *sides), settings.convolutions if sides else ()
    if sides and settings.torso == "resnet":
        return convolutions.resnet(shape)
    if layers and min(sides) < convolutions.least_side(layers):
        layers = ()
    return convolutions.plain(shape, layers)


def _flat(observation: Tensor, leaf: Leaf, layers: nn.Module) -> Tensor:
    x = observation.to(torch.float32, copy=leaf.is_bytes)
    if leaf.is_bytes:
        torch.add(_BYTE_SHIFT, x, alpha=_BYTE_SCALE, out=x)  # in one pass over the memory
    if x.ndim == 4:
        # Both permutes are views of channels-last memory. Flattening in that order keeps the
        # gradients in it too; in the other order the backward pass takes a third longer.
        x = layers(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()
    return x.flatten(1)


def dense_layers(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [convolutions.for_relu(nn.Linear(inputs, width)), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers)
