"""The layers from a stacked observation to a vector of features."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import NetworkSettings
from apex_zmq.envs.observations import Composite, Leaf, ObservationSpace
from apex_zmq.networks import convolutions, senses
from apex_zmq.networks.own_torso import OwnTorso

# Bytes are scaled as (x - 87) / 64: Pong's background becomes 0, and its ball stands out.
_BYTE_SCALE, _BYTE_SHIFT = 1 / 64, torch.tensor(-87 / 64)
_HAS_AMX = torch.cpu._is_amx_tile_supported()


class Torso(nn.Module):
    """[B, ...] stacked, as stored -> [B, features] float32.

    Each image of a composite space has convolutions of its own. The dense layers see every part.
    """

    def __init__(self, settings: NetworkSettings, space: ObservationSpace, stack: int) -> None:
        super().__init__()
        self._space = space
        self.in_bfloat16 = False  # the user's module, or convolutions and the layer after them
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
            with torch.autocast(observation.device.type, torch.bfloat16, self.in_bfloat16, False):
                x = self.own(senses.split(observation, space))
        elif isinstance(space, Composite):
            parts = zip(senses.split(observation, space), space.parts, self.branches, strict=True)
            x = torch.cat([self._flat(x, part.leaf, layers) for x, part, layers in parts], dim=1)
        else:
            x = self._flat(observation, space, self.convolutions)
        if x.dtype != torch.bfloat16:
            return self.dense(x)
        # Only this layer: later, bfloat16 would swamp the small differences between action values.
        layers: Any = iter(self.dense)
        if first := next(layers, None):
            x = nn.functional.linear(x, first.weight.bfloat16(), first.bias.bfloat16())
        x = x.float()
        for layer in layers:
            x = layer(x)
        return x

    def round_weights(self) -> None:
        """For a network that only loads its weights: they are then rounded once, as they come."""
        if self.in_bfloat16 and getattr(self, "convolutions", None):
            for layers in (self.convolutions[1:], self.dense[:1]):  # the first may need float32
                layers.bfloat16()

    def _flat(self, x: Tensor, leaf: Leaf, layers: Any) -> Tensor:
        if not len(layers):
            return _scaled(x, leaf, torch.float32).flatten(1)
        # Each permute is a view of channels-last memory. Flattening in that order keeps the
        # gradients in it too; in the other order the backward pass takes a third longer.
        if not self.in_bfloat16:
            x = layers(_scaled(x, leaf, torch.float32).permute(0, 3, 1, 2))
            return x.permute(0, 2, 3, 1).flatten(1)
        first, *rest = layers
        if isinstance(first, convolutions.OfMotion):  # rounding would swamp its differences
            x = first(_scaled(x, leaf, torch.float32).permute(0, 3, 1, 2))
        else:
            if x.is_cpu and _HAS_AMX and convolutions.can_fold(first, x):
                x, first = convolutions.fold(first, x)
            x, rest = _scaled(x, leaf, torch.bfloat16).permute(0, 3, 1, 2), [first, *rest]
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            for layer in rest:
                x = layer(x)
        return x.permute(0, 2, 3, 1).flatten(1)


def use_bfloat16(network: nn.Module, device: torch.device, *, trained: bool = True) -> None:
    """Where it is faster: on a GPU that has it, and for the built-in torsos on such a CPU."""
    on_gpu = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    on_cpu = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    for torso in network.modules():
        if isinstance(torso, Torso):
            torso.in_bfloat16 = on_gpu or (on_cpu and not torso.own)
            if not trained:
                torso.round_weights()


def _layers(settings: NetworkSettings, leaf: Leaf, stack: int) -> convolutions.Made:
    """An image that is too small for the convolutions goes without."""
    *sides, channels = leaf.stored.shape
    shape, layers = (channels * stack, *sides), settings.convolutions if sides else ()
    if layers and min(sides) < convolutions.least_side(layers):
        layers = ()
    is_resnet = sides and settings.torso == "resnet"
    made, after = convolutions.resnet(shape) if is_resnet else convolutions.plain(shape, layers)
    if settings.motion_gain and len(made):
        made[0] = convolutions.OfMotion(cast(nn.Conv2d, made[0]), stack, settings.motion_gain)
    return made, after


def _scaled(observation: Tensor, leaf: Leaf, dtype: torch.dtype) -> Tensor:
    x = observation.to(dtype, copy=leaf.is_bytes)
    if leaf.is_bytes:
        torch.add(_BYTE_SHIFT, x, alpha=_BYTE_SCALE, out=x)  # in one pass over the memory
    return x


def dense_layers(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [convolutions.for_relu(nn.Linear(inputs, width)), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers)
