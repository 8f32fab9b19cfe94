"""Wrappers that add to the observations or the info of a PettingZoo environment.

PettingZoo is optional, so this module is imported only once an environment has proved to use it.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
from pettingzoo import AECEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from apex_zmq.config.environment import UNWRAPPED_RETURN
from apex_zmq.envs.games.turns import accounts_of
from apex_zmq.envs.stepping.checks import as_number
from apex_zmq.spaces.masks import KEY


class AddedPart(NamedTuple):
    """A key to add to a Dict observation. A non-Dict one first moves under "observation"."""

    key: str
    spaces: dict[Any, gym.Space[Any]]  # of the part, for each agent that gets it
    value: Callable[[Any, Any, Any], Any]  # takes the agent, its observation and its info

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


def with_unwrapped_returns(env: Any) -> Any:
    """Adds each agent's return so far to its info, before any wrapper changes a reward."""
    return (_TurnsWithReturns if isinstance(env, AECEnv) else _ParallelWithReturns)(env)


def base_of(env: Any) -> type:
    """Returns the class that a wrapper of this environment derives from."""
    return BaseWrapper if isinstance(env, AECEnv) else BaseParallelWrapper


class _WithPart:
    def __init__(self, env: Any, part: AddedPart) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._part = part
        self._spaces = {agent: part.space(env, agent) for agent in env.possible_agents}

    def observation_space(self, agent: Any) -> gym.Space[Any]:
        return self._spaces[agent]


class _TurnsWithPart(_WithPart, BaseWrapper):  # type: ignore[misc]
    def observe(self, agent: Any) -> Any:
        env = self.env
        is_to_act = agent == env.agent_selection and not (
            env.terminations.get(agent, True) or env.truncations[agent]
        )
        return self._part.add(agent, env.observe(agent), _info(env.infos.get(agent), is_to_act))


class _ParallelWithPart(_WithPart, BaseParallelWrapper):  # type: ignore[misc]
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


class _TurnsWithReturns(BaseWrapper):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._totals: dict[Any, float] = defaultdict(float)
        self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> None:
        env = self.env
        if env.terminations[env.agent_selection] or env.truncations[env.agent_selection]:
            self._totals.pop(env.agent_selection, None)
        env.step(action)
        if env.agents:
            agent = env.agent_selection
            _add_return(self._totals, env.infos, agent, accounts_of(env).get(agent, 0))


class _ParallelWithReturns(BaseParallelWrapper):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._totals: dict[Any, float] = defaultdict(float)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        *outcome, infos = self.env.step(actions)
        infos = {**infos}
        for agent, reward in outcome[1].items():
            _add_return(self._totals, infos, agent, reward)
        for agent in self.env.agents:
            if agent not in actions:  # it joins, and so begins an episode
                self._totals[agent] = 0.0
                _add_return(self._totals, infos, agent, outcome[1].get(agent, 0))
        return *outcome, infos


def _add_return(totals: dict[Any, float], infos: Any, agent: Any, reward: Any) -> None:
    with suppress(ValueError):  # a wrapper may yet make one number of the reward
        totals[agent] += float(as_number(reward, "reward"))
        infos[agent] = {**infos.get(agent, {}), UNWRAPPED_RETURN: totals[agent]}


def _info(info: Any, is_to_act: bool) -> dict[str, Any]:
    """Returns an agent's info. Unless it is that agent's turn, a missing action mask is None."""
    return (info or {}) if is_to_act else {KEY: None, **(info or {})}
