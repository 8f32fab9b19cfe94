"""An environment's two spaces, as plain data."""

from typing import Any

import gymnasium as gym
from pydantic import BaseModel

from apex_zmq.envs.actions import ActionSpace, describe_actions
from apex_zmq.envs.masks import with_mask
from apex_zmq.envs.observations import ObservationSpace, describe_observations


class Spaces(BaseModel, frozen=True):
    observation: ObservationSpace
    action: ActionSpace


def describe_spaces(
    env_id: str, observation: gym.Space[Any], action: gym.Space[Any], *, masked: bool = False
) -> Spaces:
    actions = describe_actions(env_id, action)
    observations = describe_observations(env_id, observation)
    if masked:
        observations = with_mask(env_id, observations, actions)
    return Spaces(observation=observations, action=actions)
