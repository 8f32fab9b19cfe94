"""Wrappers that add a part to the observations of a PettingZoo environment.

Only an environment that derives from PettingZoo leads here, so the extra is installed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from pettingzoo import AECEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from apex_zmq.envs.masks import KEY


class AddedPart(NamedTuple):
    """It joins a Dict observation. Any other observation moves under the key "observation"."""

    key: str
    spaces: dict[Any, gym.Space[Any]]  # of the part, for each agent that gets it
    value: Callable[[Any, Any, Any], Any]  # of the agent, its observation and its info

    def space(self, env: Any, agent: Any) -> gym.Space[Any]:
        space = env.observation_space(agent)
        if agent not in self.spaces:
            return space
        parts = space.spaces if isinstance(space, gym.spaces.Dict) else {"observation": space}
        return gym.spaces.Dict({**parts, self.key: self.spaces[agent]})

    def add(self, agent: Any, observation: Any, info: Any) -> Any:
        if observation is None or agent not in self.spaces:
            return observation
        parts = observation if isinstance(observation, dict) else {"observation": observation}
        return {**parts, self.key: self.value(agent, observation, info)}


def with_part(env: Any, part: AddedPart) -> Any:
    return (_TurnsWithPart if isinstance(env, AECEnv) else _ParallelWithPart)(env, part)


def base_of(env: Any) -> type:
    """Returns the class that a wrapper of this environment derives from."""
    return BaseWrapper if isinstance(env, AECEnv) else BaseParallelWrapper


class _TurnsWithPart(BaseWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, part: AddedPart) -> None:
        super().__init__(env)
        self._part = part
        self._spaces = {agent: part.space(env, agent) for agent in env.possible_agents}

    def observation_space(self, agent: Any) -> gym.Space[Any]:
        return self._spaces[agent]

    def observe(self, agent: Any) -> Any:
        env = self.env
        is_to_act = agent == env.agent_selection and not (
            env.terminations.get(agent, True) or env.truncations[agent]
        )
        return self._part.add(agent, env.observe(agent), _info(env.infos.get(agent), is_to_act))


class _ParallelWithPart(BaseParallelWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, part: AddedPart) -> None:
        super().__init__(env)
        self._part = part
        self._spaces = {agent: part.space(env, agent) for agent in env.possible_agents}

    def observation_space(self, agent: Any) -> gym.Space[Any]:
        return self._spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._add(observations, infos, set()), infos

    def step(self, actions: Any) -> Any:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        ended = {agent for flags in (terminations, truncations) for agent in flags if flags[agent]}
        return self._add(observations, infos, ended), rewards, terminations, truncations, infos

    def _add(self, observations: Any, infos: Any, ended: set[Any]) -> dict[Any, Any]:
        acting = {*self.env.agents} - ended
        return {
            agent: self._part.add(agent, observation, _info(infos.get(agent), agent in acting))
            for agent, observation in observations.items()
        }


def _info(info: Any, is_to_act: bool) -> dict[str, Any]:
    """An agent that is not to act needs no mask, which None stands for."""
    return (info or {}) if is_to_act else {KEY: None, **(info or {})}
