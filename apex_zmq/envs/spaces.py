"""An environment's two spaces, as plain data."""

from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs.actions import ActionSpace, BoxActions, describe_actions
from apex_zmq.envs.masks import mask_of, with_mask
from apex_zmq.envs.observations import Composite, ObservationSpace, describe_observations
from apex_zmq.errors import ConfigError


class Spaces(BaseModel, frozen=True):
    observation: ObservationSpace
    action: ActionSpace


def describe_spaces(
    settings: EnvSettings, observation: gym.Space[Any], action: gym.Space[Any]
) -> Spaces:
    actions = describe_actions(settings.id, action)
    observations = describe_observations(settings, observation)
    if settings.is_masked:
        observations = with_mask(settings.id, observations, actions)
    return Spaces(observation=observations, action=actions)


def expect_spaces(
    settings: EnvSettings, observation: gym.Space[Any], action: gym.Space[Any], expected: Spaces
) -> None:
    if (found := describe_spaces(settings, observation, action)) != expected:
        raise ConfigError(
            f"the spaces of {settings.id} are {found} here, and {expected} in the run"
        )


def random_actions(spaces: Spaces, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns an action that is not masked for each of the [N, ...] rows, as actions are stored."""
    space, actions, count = spaces.observation, spaces.action, len(observation)
    if isinstance(actions, BoxActions):
        return rng.uniform(-1, 1, (count, len(actions.low))).astype(np.float32)
    scores = rng.random((count, sum(actions.counts)))
    if isinstance(space, Composite) and space.mask is not None:
        scores += mask_of(space, observation)
    parts = np.split(scores, np.cumsum(actions.counts[:-1]), axis=1)
    return np.stack([part.argmax(1) for part in parts], 1).reshape(count, *actions.stored.shape)
