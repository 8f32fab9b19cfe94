"""Environments whose results show the keyword arguments that they were built with."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Level(gym.Env):
    """It lasts `length` steps, and pays `level` at the last."""

    action_space = Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, level=1, length=3, width=1, render_mode=None):
        self.observation_space = Box(0, 1, (width,))
        self.level, self.length, self.render_mode = level, length, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.length
        observation = np.zeros(self.observation_space.shape, np.float32)
        return observation, self.level * ended, ended, False, {"level": self.level}

    def render(self):
        return np.full((2, 2, 3), self.level, np.uint8)


class Gated(Level):
    """After 200 steps it crawls, for as long as its level is below the number in the file `gate`.

    At level 13 it then fails.
    """

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 200 and self.level == 13:
            return "nonsense"
        if self.steps > 200 and self.level < float(Path("gate").read_text() or "inf"):
            time.sleep(0.05)
        return super().step(action)


class Tradeoff(Level):
    """Action 1 pays, and action 0 is safe."""

    def step(self, action):
        observation = np.zeros(1, np.float32)
        return observation, float(action), True, False, {"safe": action == 0}


def level(**kwargs):
    return {
        "env": {"id": "tests.levels:Level", "kwargs": kwargs},
        "network": {"hidden": [8]},
        "replay": {"warmup_steps": 100, "samples_per_step": 1},
        "actors": {"envs": 4},
        "evaluation": {"episodes": 2},
    }
