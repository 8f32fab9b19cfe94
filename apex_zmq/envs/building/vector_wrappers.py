"""Wrappers that go around a vectorized environment, inside the user's `env.wrappers`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from apex_zmq.config.environment import UNWRAPPED_RETURN
from apex_zmq.envs.stepping.vector import to_numpy


def steps_a_batch(env: Any) -> bool:
    """Returns whether a `gymnasium.Env` is really many environments, as those of Isaac Lab are."""
    needed = ("num_envs", "single_observation_space", "single_action_space")
    return isinstance(env, gym.Env) and all(hasattr(env.unwrapped, name) for name in needed)


class AsVectorEnv(VectorEnv[Any, Any, Any]):
    """Presents a `gymnasium.Env` that steps a batch as a `VectorEnv`.

    Its autoreset mode is taken to be same-step, unless its metadata gives another.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        inner: Any = env.unwrapped
        self.env, self.num_envs, self.render_mode = env, inner.num_envs, env.render_mode
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, **env.metadata}
        self.single_observation_space = inner.single_observation_space
        self.single_action_space = inner.single_action_space
        batch_space = gym.vector.utils.batch_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: Any) -> None:
        self.env.close()


class UnwrappedReturns(VectorWrapper):
    """Adds each episode's return so far to `info`, before any wrapper changes a reward."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if not (options and "reset_mask" in options):
            self._totals, self._has_ended = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        # Gymnasium's simulators remove the mask from the options, where its wrappers look for it.
        return self.env.reset(seed=seed, options=options and {**options})

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        try:
            *outcome, info = result
            reward, terminated, truncated = (
                np.reshape(to_numpy(column), self.num_envs).astype(float) for column in outcome[1:]
            )
            mode = self.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
            is_reset = self._has_ended & (AutoresetMode(mode) == AutoresetMode.NEXT_STEP)
            earlier = np.where(self._has_ended, 0, self._totals)
            self._totals = np.where(is_reset, 0, earlier + reward)
            self._has_ended = terminated + truncated > 0
            return *outcome, {**info, UNWRAPPED_RETURN: self._totals}
        except (TypeError, ValueError):
            return result  # it is malformed, but a later wrapper may put it right
