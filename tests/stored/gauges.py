"""The environment that some stored runs name. Like those runs, it never changes."""

import gymnasium as gym
import numpy as np


class Gauges(gym.Env):
    """Its second reading barely moves from `level`, and its action has only a lower bound."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, level=100, spread=1e-4, lowest=5):
        self.action_space = gym.spaces.Box(lowest, np.inf, (1,))
        self.level, self.spread = level, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        reward = -10 * abs(float(action[0]) - 7 - self.wanted)
        return self.show(), reward, self.t == 6, False, {}

    def show(self):
        other, self.wanted = self.np_random.normal(size=2)
        return np.array([other, self.level + self.spread * self.wanted])
