"""Goal environments in Gymnasium-Robotics' convention: their goals, rewards and terminations."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building.make import is_built_here, make_single
from apex_zmq.envs.stepping.vector import FirstOfBatch, to_numpy
from apex_zmq.errors import ConfigError, describe_error
from apex_zmq.experience.rows import FIRST, TERMINATED, TRUNCATED, Columns
from apex_zmq.imports import find_function
from apex_zmq.spaces.observations import Composite, ObservationSpace, parts_of
from apex_zmq.spaces.spaces import Spaces

_GOALS = ("achieved_goal", "desired_goal")
_REWARD, _TERMINATED = "compute_reward", "compute_terminated"
_FREE_MISMATCHES, _MISMATCH_SHARE = 1, 1e-4  # rounding to float32 can move a goal over a threshold


def goal_parts(space: ObservationSpace) -> tuple[int, int] | None:
    """Returns the indices of the achieved and the desired goal, if both are there and alike."""
    parts = parts_of(space)
    found = {part.path[-1]: index for index, part in enumerate(parts) if part.path}
    if not all(name in found for name in _GOALS):
        return None
    achieved, desired = (found[name] for name in _GOALS)
    return (achieved, desired) if parts[achieved].leaf.shape == parts[desired].leaf.shape else None


class GoalTask:
    """Computes rewards and terminations for [N, D] stored observations, whatever their goals.

    Without `compute_terminated`, real episodes show whether reaching the goal ends one. Until they
    have, it does only where the goal pays 0, since staying there is then worth the same.
    """

    def __init__(self, settings: EnvSettings, spaces: Spaces, env: Any = None) -> None:
        space, parts = spaces.observation, goal_parts(spaces.observation)
        if not (parts and isinstance(space, Composite)) or spaces.agents:
            raise ConfigError(
                "replay.hindsight: needs a single agent whose observation is a Dict with the parts "
                "achieved_goal and desired_goal, which are arrays of one shape"
            )
        self._space, (self._achieved, self._desired) = space, parts
        self._ends_at_goal: bool | None = None
        self._watched = self._mismatches = 0  # real steps
        self._dtype: Any = None  # of a goal, where an environment tells it
        self.use(settings, env)

    def use(self, settings: EnvSettings, env: Any = None) -> None:
        """Takes the methods of `env`. Without one, it builds, resets and closes one of its own."""
        if env is None and is_built_here(settings.id):
            with closing(make_single(settings, disable_env_checker=True)) as own:
                own.reset(seed=0)
                return self.use(settings, own)
        methods = _methods_of(env)
        if settings.compute_reward:
            methods[_REWARD] = find_function(settings.compute_reward, "env.compute_reward")
        if _REWARD not in methods:
            raise ConfigError(
                f"replay.hindsight: {settings.id} has no method compute_reward; name a function "
                "of the achieved goal, the desired goal and an info as env.compute_reward"
            )
        batched = {name: _Batched(method, name) for name, method in methods.items()}
        self._reward, self._terminated = batched[_REWARD], batched.get(_TERMINATED)
        if env is not None:
            self._dtype = self._space.parts[self._desired].of(env.observation_space).dtype
        return None

    def replace(self, observation: np.ndarray, achiever: np.ndarray) -> None:
        achieved = self._space.decode_part(achiever, self._achieved)
        self._space.write_part(observation, self._desired, achieved)

    def rewards(self, observation: np.ndarray) -> np.ndarray:
        return self._reward(*self._goals(observation))

    def is_at_goal(self, observation: np.ndarray, reward: np.ndarray) -> np.ndarray:
        desired = self._goals(observation)[1]
        return reward.astype(np.float32) >= self._reward(desired, desired).astype(np.float32)

    def terminates(self, observation: np.ndarray, reward: np.ndarray) -> np.ndarray:
        if self._terminated:
            return self._terminated(*self._goals(observation)) != 0
        if self._ends_at_goal is False:
            return np.zeros(len(reward), bool)
        return self.is_at_goal(observation, reward) & ((reward == 0) | bool(self._ends_at_goal))

    def watch(self, rows: Columns) -> None:
        """Raises ConfigError if `compute_reward` does not give what these real steps paid."""
        if not (has_stepped := rows["flags"] & FIRST == 0).any():
            return
        observation, paid = rows["observation"][has_stepped], rows["reward"][has_stepped]
        reward = self.rewards(observation)
        differs = ~np.isclose(reward, paid, rtol=1e-3, atol=1e-4)
        self._watched, self._mismatches = (
            self._watched + len(paid),
            self._mismatches + differs.sum(),
        )
        if self._mismatches > _FREE_MISMATCHES + _MISMATCH_SHARE * self._watched:
            raise ConfigError(
                f"replay.hindsight: compute_reward gives {reward[differs][0]:g} for a step that "
                f"paid {paid[differs][0]:g}. The reward must follow from the two goals alone, "
                "also under env.wrappers"
            )
        if not self._terminated and self._ends_at_goal is not False:
            flags = rows["flags"][has_stepped][self.is_at_goal(observation, reward)]
            if len(flags := flags[flags != TRUNCATED]):
                self._ends_at_goal = bool((flags & TERMINATED).all())

    def _goals(self, observation: np.ndarray) -> list[np.ndarray]:
        goals = [self._space.decode_part(observation, at) for at in (self._achieved, self._desired)]
        return [each.astype(self._dtype) for each in goals] if self._dtype else goals


class _Batched:
    """Calls a user's function in the quickest of these ways that gives a number for each goal.

    Gymnasium-Robotics passes a batch and one info, Stable-Baselines3 a batch and an info for each,
    and an environment's own `step` a single pair of goals.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        self._ways: list[Callable[[np.ndarray, np.ndarray], Any]] = [
            lambda achieved, desired: function(achieved, desired, {}),
            lambda achieved, desired: function(achieved, desired, np.full(len(achieved), {})),
            lambda *goals: [function(*pair, {}) for pair in zip(*goals, strict=True)],
        ]

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        while True:
            try:
                results = np.asarray(to_numpy(self._ways[0](achieved, desired)), float)
                return results.reshape(len(achieved))
            except Exception as error:
                if len(self._ways) == 1:
                    raise ConfigError(
                        f"replay.hindsight: {self._name} must give one number for two goals and an "
                        f"empty info, and gave {describe_error(error)}"
                    ) from error
                del self._ways[0]


def _methods_of(env: Any) -> dict[str, Any]:
    """Returns those of `compute_reward` and `compute_terminated` that any of its layers has."""
    layer = env.simulator if isinstance(env, FirstOfBatch) else env
    found: dict[str, Any] = {}
    while layer is not None:  # from the outermost wrapper inwards
        for name in (name for name in (_REWARD, _TERMINATED) if hasattr(layer, name)):
            found.setdefault(name, getattr(layer, name))
        layer = vars(layer).get("env") or next(iter(vars(layer).get("envs", ())), None)
    return found
