"""Tiny environments whose right answers are known."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

_Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Steady(gym.Env[Any, Any]):
    """Always looks the same, and pays 1 at each step until it terminates or is truncated."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, continuous: bool, terminate: bool, steps: int) -> None:
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self._terminate, self._steps, self._time = terminate, steps, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._time = 0
        return np.ones(1, np.float32), {}

    def step(self, action: Any) -> _Step:
        self._time += 1
        ends = self._time == self._steps
        terminated, truncated = ends and self._terminate, ends and not self._terminate
        return np.ones(1, np.float32), 1.0, terminated, truncated, {}


class Cue(gym.Env[Any, Any]):
    """Shows one of two cues, then nothing for `delay` steps, and pays 1 for the cue's action.

    With `masked`, there is a third action that is always masked. Taking it raises ValueError.
    """

    observation_space = Box(-1, 1, (1,))

    def __init__(self, continuous: bool, delay: int = 0, masked: bool = False) -> None:
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2 + masked)
        self._continuous, self._delay, self._cue, self._time = continuous, delay, 0, 0
        self._info = {"action_mask": np.array([1, 1, 0], np.int8)} if masked else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return np.array([2 * self._cue - 1], np.float32), dict(self._info)

    def step(self, action: Any) -> _Step:
        choice = int(action[0] > 0) if self._continuous else int(action)
        if choice == 2:
            raise ValueError("a masked action was taken")
        self._time += 1
        ends = self._time > self._delay
        reward = float(ends and choice == self._cue)
        return np.zeros(1, np.float32), reward, ends, False, dict(self._info)
