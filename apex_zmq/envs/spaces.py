"""An environment's spaces as plain data, and the conversions between them and stored rows."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.envs.actions import ActionSpace, describe_actions
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column


class ObservationSpace(BaseModel, frozen=True):
    kind: Literal["vector", "image", "discrete"]
    shape: tuple[int, ...]  # as the environment gives it
    stored: Column  # [D], or [H, W, C] for an image
    channels_first: bool = False
    is_bytes: bool = False  # its values span 0 to 255
    start: int = 0  # the lowest discrete value

    def encode(self, observations: Any) -> np.ndarray:
        """[E, *shape] -> [E, *stored.shape]. Always a copy: environments reuse their arrays."""
        batch = np.asarray(observations)
        if batch.shape[1:] != self.shape:
            raise ValueError(f"an observation has the shape {batch.shape[1:]}, not {self.shape}")
        if self.kind == "discrete":
            one_hot = batch[:, None] == self.start + np.arange(self.stored.shape[0])
            if not one_hot.any(axis=1).all():
                raise ValueError(f"a discrete observation is outside its space: {batch}")
            batch = one_hot
        elif self.channels_first:
            batch = batch.transpose(0, 2, 3, 1)
        return batch.astype(self.stored.dtype, order="C").reshape(len(batch), *self.stored.shape)


class Spaces(BaseModel, frozen=True):
    observation: ObservationSpace
    action: ActionSpace


def describe_spaces(env_id: str, observation: gym.Space[Any], action: gym.Space[Any]) -> Spaces:
    actions = describe_actions(env_id, action)
    if isinstance(observation, gym.spaces.Discrete):
        one_hot = Column("uint8", (int(observation.n),))
        states = ObservationSpace(
            kind="discrete", shape=(), stored=one_hot, start=int(observation.start)
        )
        return Spaces(observation=states, action=actions)
    if isinstance(observation, gym.spaces.Box):
        return Spaces(observation=_describe_box(observation), action=actions)
    raise ConfigError(
        f"env.id: {env_id} has the observation space {observation}; it must be Box or Discrete"
    )


def _describe_box(box: gym.spaces.Box) -> ObservationSpace:
    shape = box.shape
    dtype = "uint8" if box.dtype in (np.uint8, np.bool_) else "float32"
    channels_first = len(shape) == 3 and shape[0] < shape[2]
    stored: tuple[int, ...]
    if len(shape) == 2:
        stored = (*shape, 1)
    elif len(shape) == 3:
        stored = (*shape[1:], shape[0]) if channels_first else shape
    else:
        stored = (int(np.prod(shape)),)
    return ObservationSpace(
        kind="image" if len(stored) == 3 else "vector",
        shape=shape,
        stored=Column(dtype, stored),
        channels_first=channels_first,
        is_bytes=bool((box.low == 0).all() and (box.high == 255).all()),
    )
