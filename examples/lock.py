"""A combination lock, which chance never opens. docs/experiments.md trains it with a curriculum."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CODE = (2, 0, 3, 3, 1, 0, 2, 1, 1, 3, 0, 2)


class Lock(gym.Env):
    """An episode begins with `digits` left to enter.

    A wrong one ends it; only the last one pays.
    """

    observation_space = spaces.Discrete(len(CODE) + 1)
    action_space = spaces.Discrete(4)

    def __init__(self, digits=12):
        self.digits = digits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = len(CODE) - self.digits
        return np.int64(self.position), {}

    def step(self, action):
        is_right = action == CODE[self.position]
        self.position += 1
        opened = bool(is_right and self.position == len(CODE))
        ended = opened or not is_right
        return np.int64(self.position), float(opened), bool(ended), False, {"opened": opened}
