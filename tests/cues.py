"""Small environments with one awkward trait. Most show a bit, and pay 1 for naming it."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Cue(gym.Env):
    """A continuous action names the bit by its sign, and earns more the farther it goes."""

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        named = (action[0] + 1) / 2 if isinstance(self.action_space, Box) else action
        return self.show(), float(1 - abs(named - self.bit)), True, False, {}


class Barometer(Cue):
    """Its reading is large, and the bit changes it by a ten-thousandth."""

    observation_space = Box(0, 2000, (1,))

    def show(self):
        return np.float32([1013 + self.bit / 10])


class Corner(Cue):
    """Only the bottom right pixel of its image shows the bit."""

    observation_space = Box(0, 255, (11, 14, 1), np.uint8)

    def show(self):
        image = np.full(self.observation_space.shape, 87, np.uint8)
        image[-1, -1] = 255 * self.bit
        return image


class Wage(gym.Env):
    """One step, in which the second action pays `unit`."""

    observation_space, action_space = gym.spaces.Box(0, 2, (1,)), gym.spaces.Discrete(2)

    def __init__(self, unit):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(0, 2, 1).astype(np.float32), {}

    def step(self, action):
        return np.float32([0]), self.unit * int(action), True, False, {}


class Drift(gym.Env):
    """Each reading keeps `correlation` with the last. It pays `wage` a step, for `lasts` steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-1, 1, (1,))

    def __init__(self, correlation, lasts=100, falls=False, wage=1.0, prize=0.0):
        self.correlation, self.lasts, self.falls = correlation, lasts, falls
        self.wage, self.prize = wage, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.readings, self.steps = self.np_random.standard_normal(3, np.float32), 0
        return self.readings, {}

    def step(self, action):
        noise = self.np_random.standard_normal(3, np.float32) * (1 - self.correlation**2) ** 0.5
        self.readings, self.steps = self.correlation * self.readings + noise, self.steps + 1
        is_over = self.steps == self.lasts
        reward = self.wage + self.prize * is_over
        return self.readings, reward, is_over and self.falls, is_over and not self.falls, {}
