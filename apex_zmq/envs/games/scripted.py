"""Players that need no network: random play, or a function of the user's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import RANDOM, EnvSettings
from apex_zmq.envs.building import masks
from apex_zmq.envs.games.turns import Turn
from apex_zmq.envs.stepping.checks import show
from apex_zmq.errors import ConfigError, MalformedError, describe_error
from apex_zmq.imports import find_function
from apex_zmq.spaces.masks import KEY

Player = Callable[[Turn, np.random.Generator], Any]


def make_player(name: str, key: str, env: Any, settings: EnvSettings) -> Player:
    """Returns a player for `name`: random, or a user's function. Errors cite the config `key`."""
    if name == RANDOM:
        return _RandomPlayer(env, settings)
    function = find_player(name, key)

    def play(turn: Turn, _: np.random.Generator) -> Any:
        try:
            action = function(turn.observation, turn.agent)
        except Exception as error:
            raise RuntimeError(f"the player {name} raised {describe_error(error)}") from error
        if not _is_legal(action, env.action_space(turn.agent), _mask_of(turn, settings)):
            raise MalformedError(f"{key}: {name} chose {show(action)}, which {turn.agent} may not")
        return action

    return play


def find_player(name: str, key: str) -> Callable[[Any, Any], Any]:
    function = find_function(name, key)
    try:
        inspect.signature(function).bind("observation", "agent")
    except TypeError:
        raise ConfigError(f"{key}: {name} must take an observation and an agent") from None
    return function


def _mask_of(turn: Turn, settings: EnvSettings) -> Any:
    holders = (turn.observation, turn.info) if settings.action_mask != "none" else ()
    found = (each.get(KEY) for each in holders if isinstance(each, Mapping))
    return next((each for each in found if each is not None), None)


def _is_legal(action: Any, space: gym.Space[Any], mask: Any) -> bool:
    """Returns whether the space and mask allow a Discrete action. Others need only not be None."""
    if not isinstance(space, gym.spaces.Discrete):
        return action is not None
    return space.contains(action) and (mask is None or bool(mask[action - space.start]))


class _RandomPlayer:
    """Picks uniformly among the actions that the action mask allows."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self._env, self._settings = env, settings
        self._readers: dict[Any, masks.MaskReader] = {}

    def __call__(self, turn: Turn, rng: np.random.Generator) -> Any:
        space: gym.Space[Any] = self._env.action_space(turn.agent)
        if (mask := _mask_of(turn, self._settings)) is None:
            return space.sample()
        if turn.agent not in self._readers:
            self._readers[turn.agent] = masks.MaskReader(self._settings.id, space)
        reader = self._readers[turn.agent]
        actions = reader.actions.draw(1, rng, reader.flatten(mask)[None])
        return reader.actions.decode_each(actions)[0]
