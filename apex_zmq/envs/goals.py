"""Goal environments in Gymnasium-Robotics' convention: their goals, rewards and terminations."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building.make import is_built_here, make_single
from apex_zmq.envs.stepping.vector import FirstOfBatch, to_numpy
from apex_zmq.errors import ConfigError, MalformedError, describe_error
from apex_zmq.experience.rows import FIRST, TERMINATED, Columns
from apex_zmq.imports import find_function
from apex_zmq.spaces.observations import Composite, ObservationSpace, parts_of
from apex_zmq.spaces.spaces import Spaces

_GOALS = ("achieved_goal", "desired_goal")
_METHODS = ("compute_reward", "compute_terminated")
_LEAST_AGREEMENT = 0.98  # rounding to float32 can move a goal across a threshold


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

    An environment without `compute_terminated` is taken to terminate where it pays as much as at
    the goal itself, until a real episode goes on from there.
    """

    def __init__(self, settings: EnvSettings, spaces: Spaces) -> None:
        space, parts = spaces.observation, goal_parts(spaces.observation)
        if not (parts and isinstance(space, Composite)) or spaces.agents:
            raise ConfigError(
                "replay.hindsight: needs a single agent whose observation is a Dict with the parts "
                "achieved_goal and desired_goal, which are arrays of one shape"
            )
        self._space, (self._achieved, self._desired) = space, parts
        reward, terminated = _functions(settings)
        if reward is None:
            raise ConfigError(
                f"replay.hindsight: {settings.id} has no method compute_reward; name a function "
                "of the achieved goal, the desired goal and an info as env.compute_reward"
            )
        self._reward = _Batched(reward, "compute_reward")
        self._terminated = terminated and _Batched(terminated, "compute_terminated")
        self._goes_on_at_goal = False

    def replace(self, observation: np.ndarray, achiever: np.ndarray) -> None:
        achieved = self._space.decode_part(achiever, self._achieved)
        self._space.write_part(observation, self._desired, achieved)

    def rewards(self, observation: np.ndarray) -> np.ndarray:
        return self._reward(*self._goals(observation))

    def terminates(self, observation: np.ndarray, reward: np.ndarray) -> np.ndarray:
        if self._terminated:
            return self._terminated(*self._goals(observation)) != 0
        if self._goes_on_at_goal:
            return np.zeros(len(reward), bool)
        desired = self._space.decode_part(observation, self._desired)
        return reward.astype(np.float32) >= self._reward(desired, desired).astype(np.float32)

    def watch(self, rows: Columns) -> None:
        goes_on = rows["flags"] & (FIRST | TERMINATED) == 0
        if not (self._terminated or self._goes_on_at_goal) and goes_on.any():
            at_goal = self.terminates(rows["observation"][goes_on], rows["reward"][goes_on])
            self._goes_on_at_goal = bool(at_goal.any())

    def expect_true_rewards(self, observation: np.ndarray, reward: np.ndarray) -> None:
        """Raises ConfigError unless `compute_reward` gives the rewards that real steps brought."""
        try:
            computed = self.rewards(observation)
            self.terminates(observation, computed)
        except MalformedError as error:
            raise ConfigError(f"replay.hindsight: {error}") from None
        agrees = np.isclose(computed, reward, rtol=1e-3, atol=1e-4)
        if agrees.mean() < _LEAST_AGREEMENT:
            raise ConfigError(
                f"replay.hindsight: compute_reward gives {computed[~agrees][0]:g} for a step that "
                f"paid {reward[~agrees][0]:g}. The reward must follow from the two goals alone, "
                "also under env.wrappers"
            )

    def _goals(self, observation: np.ndarray) -> list[np.ndarray]:
        return [self._space.decode_part(observation, at) for at in (self._achieved, self._desired)]


class _Batched:
    """Calls a user's function with a batch of goals, or one by one if it cannot take a batch."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name, self._takes_batches = function, name, True

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches:
            try:
                results = np.asarray(to_numpy(self._function(achieved, desired, {})), float)
                if results.shape == (len(achieved),):
                    return results
            except Exception:  # if that is not for the batch, the calls below raise it again
                pass
            self._takes_batches = False
        try:
            pairs = zip(achieved, desired, strict=True)
            results = np.array([self._function(*goals, {}) for goals in pairs], float)
            return results.reshape(len(achieved))
        except Exception as error:
            raise MalformedError(
                f"{self._name} must give one number for two goals and an empty info, and gave "
                f"{describe_error(error)}"
            ) from error


def _functions(settings: EnvSettings) -> tuple[Any, Any]:
    """Returns `compute_reward` and `compute_terminated`, or None for one that there is not."""
    if settings.compute_reward:
        return find_function(settings.compute_reward, "env.compute_reward"), None
    if not is_built_here(settings.id):
        return None, None
    with closing(make_single(settings, disable_env_checker=True)) as env:
        layer: Any = env.simulator.env if isinstance(env, FirstOfBatch) else env
        found: dict[str, Any] = {}
        while layer is not None:  # from the outermost wrapper inwards
            found = {
                name: getattr(layer, name) for name in _METHODS if hasattr(layer, name)
            } | found
            layer = vars(layer).get("env") or next(iter(vars(layer).get("envs", ())), None)
    return found.get(_METHODS[0]), found.get(_METHODS[1])
