"""The environment and the torso that the stored runs name. Like those runs, they never change."""

import gymnasium as gym
import numpy as np
from torch import nn


class Static(gym.Env):
    """Shows random values of any shape and type for six steps, and pays each action differently."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape, dtype):
        bounds = (0, 255) if dtype == "uint8" else (-1, 1)
        self.observation_space = gym.spaces.Box(*bounds, shape, np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        return self.show(), self.np_random.normal(size=3)[action], self.t == 6, False, {}

    def show(self):
        space = self.observation_space
        return self.np_random.uniform(space.low, space.high).astype(space.dtype)


class BatchNormed(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 4), nn.BatchNorm1d(4), nn.Tanh())
