"""An environment's observation space and action space, as plain data."""

from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.config.environment import EnvSettings
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.actions import ActionSpace, DiscreteActions, describe_actions
from apex_zmq.spaces.masks import mask_of, with_mask
from apex_zmq.spaces.observations import Composite, ObservationSpace, describe_observations


class Agents(BaseModel, frozen=True):
    """The agents of a PettingZoo environment, by name."""

    learners: tuple[str, ...]  # those that share the policy
    others: tuple[str, ...]


class Spaces(BaseModel, frozen=True):
    observation: ObservationSpace
    action: ActionSpace
    agents: Agents | None = None
    is_batched: bool = False  # the environment exists only as a VectorEnv

    def as_product(self) -> "Spaces":
        """Returns the spaces with the MultiDiscrete action as one Discrete of all combinations."""
        observation, action = self.observation, self.action
        assert isinstance(action, DiscreteActions)
        if isinstance(observation, Composite) and observation.mask is not None:
            observation = observation.model_copy(update={"mask_factors": action.counts})
        return self.model_copy(update={"observation": observation, "action": action.as_product()})

    def like(self, other: "Spaces") -> "Spaces":
        """Returns these spaces, converted by `as_product` if `other` was, so the two compare."""
        is_product = isinstance(other.action, DiscreteActions) and other.action.factors
        return self.as_product() if is_product and self.action.kind == "MultiDiscrete" else self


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
    found = describe_spaces(settings, observation, action)
    expect_same(settings, found.model_copy(update={"is_batched": expected.is_batched}), expected)


def expect_same(settings: EnvSettings, found: Spaces, expected: Spaces) -> None:
    if found.like(expected) != expected:
        raise ConfigError(
            f"the spaces of {settings.id} are {found} here, and {expected} in the run"
        )


def random_actions(spaces: Spaces, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a random action for each of the [N, ...] observations, obeying any action mask.

    `spaces.action.decode` turns them into the form that the environment takes.
    """
    space, mask = spaces.observation, None
    if isinstance(space, Composite) and space.mask is not None:
        mask = mask_of(space, observation)
    return spaces.action.draw(len(observation), rng, mask)
