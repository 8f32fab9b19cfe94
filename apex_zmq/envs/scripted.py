"""Players that need no network: random play, or a function of the user's."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.schema import RANDOM, EnvSettings
from apex_zmq.envs import masks
from apex_zmq.envs.turns import Turn
from apex_zmq.imports import find_function

Player = Callable[[Turn, np.random.Generator], Any]


def make_player(name: str, key: str, env: Any, settings: EnvSettings) -> Player:
    """`key` is the config key that names the player."""
    if name == RANDOM:
        return _RandomPlayer(env, settings)
    function = find_function(name, key)
    return lambda turn, _: function(turn.observation, turn.agent)


class _RandomPlayer:
    """Every action that is not masked is equally likely."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self._env, self._settings = env, settings
        self._readers: dict[Any, masks.MaskReader] = {}

    def __call__(self, turn: Turn, rng: np.random.Generator) -> Any:
        space: gym.Space[Any] = self._env.action_space(turn.agent)
        holders = (turn.observation, turn.info) if self._settings.action_mask != "none" else ()
        found = (each.get(masks.KEY) for each in holders if isinstance(each, Mapping))
        if (mask := next((each for each in found if each is not None), None)) is None:
            return space.sample()
        if turn.agent not in self._readers:
            self._readers[turn.agent] = masks.MaskReader(self._settings.id, space)
        reader = self._readers[turn.agent]
        actions = reader.actions.draw(1, rng, reader.flatten(mask)[None])
        return reader.actions.decode_each(actions)[0]
