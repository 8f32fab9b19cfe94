"""Turns one stacked image into flat features: scaling, padding and the convolutions."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import RESNETS, NetworkSettings
from apex_zmq.networks import convolutions
from apex_zmq.networks.torso_options import options_of
from apex_zmq.spaces.observations import Leaf

_BYTE_SCALE = 1 / 64
_HAS_AMX = torch.cpu._is_amx_tile_supported()


class ImageLayers(nn.Sequential):
    """The layers for one part of an observation.

    A vector, or an image that is too small for the convolutions, is only scaled and flattened.
    """

    shift: Tensor | None  # [H, W, C] that takes the background away
    shift_is_measured: Tensor

    def __init__(
        self, settings: NetworkSettings, leaf: Leaf, stack: int, normalized: bool = False
    ) -> None:
        options, (*sides, channels) = options_of(settings), leaf.stored.shape
        is_resnet = sides and settings.torso in RESNETS
        sizes = settings.convolutions if sides and not is_resnet else ()
        if sizes and min(sides) < convolutions.least_side(sizes):
            sizes = ()
        padding = [convolutions.padding_for(side, sizes) * options.padding for side in sides]
        padded = [side + more for side, more in zip(sides, padding, strict=True)]
        shape = (channels * stack, *padded)
        made, after = convolutions.plain(shape, sizes)
        if is_resnet:
            made, after = convolutions.resnet(shape, wide=settings.torso == "wide_resnet")
        if options.motion_gain and len(made):
            made[0] = convolutions.OfMotion(cast(nn.Conv2d, made[0]), stack, options.motion_gain)
        if options.cosines and len(made):
            waves = min(options.cosines, max(after[1:]))  # any more would repeat these
            made.append(convolutions.CosinePooling(after[1:], waves))
            after = (after[0], waves, waves)
        super().__init__(*made)
        self.features, self._is_bytes, self._stack = math.prod(after), leaf.is_bytes, stack
        self.sides, self.padding = sides, padding  # of the image; below it and to its right
        self._zero = options.zero_byte * leaf.is_bytes  # the value that scaling turns into 0
        self._byte_shift = torch.tensor(-self._zero * _BYTE_SCALE)
        self._may_lack_shift = False
        self.register_buffer("shift", None)
        if options.subtract_background and len(made):
            self._may_lack_shift = not normalized  # a normalizer subtracts the mean image itself
            self.shift = torch.full((*padded, shape[0]), float(self._byte_shift))
            self.register_buffer("shift_is_measured", torch.zeros(1))

    def forward(self, x: Tensor, in_bfloat16: bool = False) -> Tensor:
        """Maps [B, H, W, C] unscaled images to [B, features]."""
        if not len(self):
            return self._scaled(x, torch.float32).flatten(1)
        if any(self.padding):
            below, right = self.padding
            x = nn.functional.pad(x, (0, 0, 0, right, 0, below), value=self._zero)
        if self._may_lack_shift and self.training and torch.is_grad_enabled():
            self._measure_background(x)
        layers: list[Any] = [*self]
        # Rounding would swamp the differences between frames.
        is_rounded = in_bfloat16 and not isinstance(layers[0], convolutions.OfMotion)
        folds = is_rounded and (_HAS_AMX or not x.is_cpu) and self.shift is None
        if folds and convolutions.can_fold(layers[0], x):
            x, layers[0] = convolutions.fold(layers[0], x)
        # Each permute is a view of channels-last memory. Flattening in that order keeps the
        # gradients in it too; in the other order the backward pass takes a third longer.
        x = self._scaled(x, torch.bfloat16 if is_rounded else torch.float32).permute(0, 3, 1, 2)
        x = _through(layers[1:], _through(layers[:1], x, is_rounded), in_bfloat16)
        return x.permute(0, 2, 3, 1).flatten(1)

    def round_weights(self) -> None:
        for layer in [*self][1:]:  # the first may need float32
            layer.bfloat16()

    def _scaled(self, observation: Tensor, dtype: torch.dtype) -> Tensor:
        if self.shift is None and not self._is_bytes:
            return observation.to(dtype)
        x, scale = observation.to(dtype, copy=True), _BYTE_SCALE if self._is_bytes else 1
        shift = self._byte_shift if self.shift is None else self.shift
        return torch.add(shift, x, alpha=scale, out=x)  # in one pass over the memory

    def _measure_background(self, x: Tensor) -> None:
        """Takes the median of the first batch as the background, unless loaded weights have one."""
        assert self.shift is not None
        self._may_lack_shift = False
        newest = x.unflatten(-1, (self._stack, -1))[..., -1, :].float()
        background = newest.sort(dim=0).values[len(x) // 2].repeat(1, 1, self._stack)
        shift = background * (-_BYTE_SCALE if self._is_bytes else -1)
        # An `if` on the flag would wait for a GPU.
        self.shift.copy_(torch.where(self.shift_is_measured > 0, self.shift, shift))
        self.shift_is_measured.fill_(1)


def _through(layers: Sequence[Any], x: Tensor, in_bfloat16: bool) -> Tensor:
    with torch.autocast(x.device.type, torch.bfloat16, in_bfloat16, cache_enabled=False):
        for layer in layers:
            x = layer(x)
    return x
