"""A user's own `nn.Module` as the first part of a torso."""

from typing import Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.capture import opaque
from apex_zmq.config.schema import NetworkSettings
from apex_zmq.config.variables import expand
from apex_zmq.errors import ConfigError, describe_error
from apex_zmq.imports import find_class
from apex_zmq.spaces.observations import Composite, Leaf, ObservationSpace, images_of, parts_of


class OwnTorso(nn.Module):
    """Gives the user's module floats, with channels first and bytes scaled to [0, 1].

    Any submodule that the user's constructor put in evaluation mode stays in that mode.
    """

    is_opaque = True  # a tape calls it in Python, and records nothing inside it

    def __init__(self, settings: NetworkSettings, space: ObservationSpace, stack: int) -> None:
        super().__init__()
        self._parts, self._is_dict = parts_of(space), isinstance(space, Composite)
        has_floats = any(part.leaf.stored.dtype != "uint8" for part in self._parts)
        self.may_be_rounded = bool(images_of(space)) and not has_floats  # to bfloat16
        boxes = {part.name: _box(part.leaf, stack) for part in self._parts}
        kind = find_class(settings.torso, nn.Module, "network.torso")
        kwargs = expand(settings.torso_kwargs, "network.torso_kwargs")
        try:
            given = gym.spaces.Dict({**boxes}) if self._is_dict else boxes[""]
            self.module = kind(given, **kwargs)
            self._kept_in_eval = [part for part in self.module.modules() if not part.training]
            blanks = [torch.zeros(2, *box.shape).movedim(1, -1) for box in boxes.values()]
            with torch.no_grad():  # also gives lazy layers their sizes
                shape = self.eval()(blanks).shape
        except Exception as error:
            raise ConfigError(
                f"network.torso: {settings.torso} could not be made and called: "
                f"{describe_error(error)}"
            ) from error
        if len(shape) != 2 or shape[0] != 2:
            raise ConfigError(
                f"network.torso: {settings.torso} gave {list(shape)} for a batch of 2, not "
                "[2, features]"
            )
        self.features = shape[1]
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._kept_in_eval:
            part.training = False
        return self

    def running_statistics(self) -> list[Tensor]:
        """Returns the saved buffers that training mode may change, such as BatchNorm's."""
        fixed = {id(x) for part in self._kept_in_eval for x in part.buffers(recurse=False)}
        saved = self.module.state_dict().keys()
        buffers = self.module.named_buffers()
        return [x for name, x in buffers if name in saved and id(x) not in fixed]

    def forward(self, parts: list[Tensor]) -> Tensor:
        return opaque.call(self, self._call_module, parts)

    def _call_module(self, parts: list[Tensor]) -> Tensor:
        given = {}
        for part, x in zip(self._parts, parts, strict=True):
            floats = x / 255 if part.leaf.is_bytes else x.to(torch.float32, copy=True)
            given[part.name] = floats.movedim(-1, 1).contiguous()  # so that `view` works
        return self.module(given if self._is_dict else given[""]).float()


def _box(leaf: Leaf, stack: int) -> gym.spaces.Box:
    *sides, channels = leaf.stored.shape
    low, high = (0, 1) if leaf.is_bytes or leaf.kind == "discrete" else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, (channels * stack, *sides), np.float32)
