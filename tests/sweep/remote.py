"""Environments that a sweep's runs import."""

import resource
from pathlib import Path

import gymnasium
import numpy as np

from tests.levels import Level


class Remote(Level):
    """Level 13 fails, and quotes its token. Level 2 fills the disk, if the file `full` exists."""

    steps = 0

    def __init__(self, level=1, token=""):
        super().__init__(level)
        self.token = token

    def step(self, action):
        self.steps += 1
        if self.steps == 40 and self.level == 2 and Path("full").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        if self.steps > 40 and self.level == 13:
            return f"refused {self.token}"
        return super().step(action)


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (36, 36), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((36, 36), np.uint8), {}

    def step(self, action):
        return np.full((36, 36), action, np.uint8), 0.0, True, False, {}
