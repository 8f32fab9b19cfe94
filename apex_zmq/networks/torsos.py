"""The layers from a stacked observation to a vector of features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import NetworkSettings
from apex_zmq.networks import convolutions, observation_ops
from apex_zmq.networks.images import ImageLayers
from apex_zmq.networks.own_torso import OwnTorso
from apex_zmq.spaces.observations import Composite, ObservationSpace, indices_without


class Torso(nn.Module):
    """Maps [B, ...] stacked observations to [B, features].

    The observations come unscaled, or with `normalized` already standardized. Each image
    of a nested observation has convolutions of its own, and the dense layers see every part that is
    not `withheld`.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        space: ObservationSpace,
        stack: int,
        normalized: bool = False,
        withheld: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._space = space = space.unscaled() if normalized else space
        self._seen = indices_without(space, withheld)
        if isinstance(space, Composite):
            space = Composite(parts=tuple(space.parts[i] for i in self._seen), dtype=space.dtype)
        self.in_bfloat16 = False  # the user's module, or convolutions and the layer after them
        self.own = OwnTorso(settings, space, stack) if settings.is_own else None
        if self.own:
            inputs = self.own.features
        elif isinstance(space, Composite):
            made = [ImageLayers(settings, part.leaf, stack, normalized) for part in space.parts]
            self.branches, inputs = nn.ModuleList(made), sum(each.features for each in made)
        else:
            self.convolutions = ImageLayers(settings, space, stack, normalized)
            inputs = self.convolutions.features
        self.dense = dense_layers(inputs, settings.hidden)
        self.features = (inputs, *settings.hidden)[-1]

    def forward(self, observation: Tensor) -> Tensor:
        if self.own:
            with torch.autocast(observation.device.type, torch.bfloat16, self.in_bfloat16, False):
                x = self.own(self._seen_parts(observation))
        elif isinstance(self._space, Composite):
            parts = zip(self._seen_parts(observation), self.branches, strict=True)
            x = torch.cat([layers(x, self.in_bfloat16) for x, layers in parts], dim=1)
        else:
            x = self.convolutions(observation, self.in_bfloat16)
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
        """Stores the weights in bfloat16, so that an actor rounds them only once."""
        if self.in_bfloat16 and getattr(self, "convolutions", None):
            self.convolutions.round_weights()
            self.dense[:1].bfloat16()

    def _seen_parts(self, observation: Tensor) -> list[Tensor]:
        parts = observation_ops.split(observation, self._space)
        return [parts[index] for index in self._seen]


def use_bfloat16(network: nn.Module, device: torch.device, *, trained: bool = True) -> None:
    """Turns bfloat16 on for images, where the device has instructions for it.

    A user's torso gets it only on a GPU, and only for images of bytes with no floats beside them.
    """
    on_gpu = device.type != "cpu" and torch.cuda.get_device_capability(device) >= (8, 0)
    on_cpu = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    for torso in network.modules():
        if isinstance(torso, Torso):
            own = torso.own
            torso.in_bfloat16 = (on_gpu and own.may_be_rounded) if own else (on_gpu or on_cpu)
            if not trained:
                torso.round_weights()


def dense_layers(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [convolutions.for_relu(nn.Linear(inputs, width)), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers)
