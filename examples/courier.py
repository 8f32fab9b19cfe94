"""A courier on a grid fetches a parcel and delivers it. docs/tutorial.md trains it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
HANDLE = 4  # the action that picks the parcel up, or hands it over


class Courier(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}

    def __init__(self, size=7, render_mode=None):
        self.size, self.render_mode = size, render_mode
        self.free = np.zeros((size + 2, size + 2), bool)
        self.free[1:-1, 1:-1] = True
        self.free[2:-2:2, 2:-2:2] = False  # pillars
        self.action_space = spaces.Discrete(5)
        self.observation_space = spaces.Dict(
            place=spaces.MultiDiscrete([size, size]),
            job=spaces.Dict(offset=spaces.Box(-1, 1, (2,)), carrying=spaces.Discrete(2)),
            action_mask=spaces.MultiBinary(5),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.target, self.door = self.np_random.choice(np.argwhere(self.free), 3, False)
        self.carrying, self.steps = 0, 0
        return self.observe(), {}

    def step(self, action):
        if not self.allowed()[action]:
            raise ValueError(f"action {action} is not allowed here")
        self.steps += 1
        delivered = bool(action == HANDLE and self.carrying)
        if action == HANDLE:
            self.carrying, self.target = 1, self.door
        else:
            self.place = self.place + MOVES[action]
        reward = 1.0 if action == HANDLE else -0.02
        return self.observe(), reward, delivered, self.steps >= 60, {"delivered": delivered}

    def allowed(self):
        ways = self.free[tuple((self.place + MOVES).T)]
        return np.array([*ways, (self.place == self.target).all()], np.int8)

    def observe(self):
        offset = np.float32((self.target - self.place) / self.size)
        job = {"offset": offset, "carrying": self.carrying}
        return {"place": self.place - 1, "job": job, "action_mask": self.allowed()}

    def render(self):
        picture = np.where(self.free[..., None], (240, 240, 235), (70, 80, 95)).astype(np.uint8)
        picture[tuple(self.target)] = (60, 170, 90) if self.carrying else (230, 160, 40)
        picture[tuple(self.place)] = (40, 100, 220)
        return picture
