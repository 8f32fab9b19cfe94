"""One environment's stored rows, with every way in which a return can end."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED

# A row is an episode's first, terminated, cut off by a time limit, a lost life, or none of these.
STORY = "f...t" "f....c" "f.l..t" "fc" "ft" "f......"  # fmt: skip
FLAGS = {"f": FIRST, "t": TERMINATED, "c": TRUNCATED, "l": LIFE_LOST, ".": 0}
CHOICES = 3
ACTIONS = {
    "masked": Discrete(CHOICES),
    "box": Box(np.float32([-1, 2, -np.inf]), np.float32([1, np.inf, -1])),
    "mixed": Dict(choices=MultiDiscrete([2, 3]), floats=Box(-1, 1, (2,))),
}


class Blank(gym.Env):
    """It only gives a run its spaces."""

    def __init__(self, actions):
        self.action_space, self.observation_space = ACTIONS[actions], Box(-9, 9, (2,))
        self.shown = np.zeros(2, np.float32)
        if actions == "masked":
            self.observation_space = Dict(action_mask=MultiBinary(CHOICES), x=Box(-9, 9, (2,)))
            self.shown = {"action_mask": np.ones(CHOICES, np.int8), "x": self.shown}

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 0.0, False, False, {}


class Rows:
    """Random columns for the story. `state` is the recurrent state before each row."""

    def __init__(self, actions, state_size):
        rng, count = np.random.default_rng(1), len(STORY)
        self.flags = np.uint8([FLAGS[mark] for mark in STORY])
        self.observation = np.float32(rng.normal(size=(count, 2)))
        self.reward = np.float32(rng.normal(0.5, 1.5, count))
        self.weight = np.float32(rng.uniform(0.2, 1, count))
        self.state = np.float32(rng.uniform(-1, 1, (count, state_size)))
        self.log_prob = np.zeros(count, np.float32)
        self.allowed, self.parts = np.ones((count, CHOICES), bool), [slice(None)]
        if actions == "masked":
            self.action = np.int32(rng.integers(CHOICES, size=count))
            self.allowed = (rng.random((count, CHOICES)) < 0.6) | (np.eye(CHOICES)[self.action] > 0)
            self.observation = np.hstack([self.allowed, self.observation], dtype=np.float32)
            self.parts = [slice(CHOICES), slice(CHOICES, None)]
        elif actions == "box":
            self.action = np.float32(np.add([0, 3, -2], rng.uniform(-1, 1, (count, 3))))
        else:
            parts = [rng.integers([2, 3], size=(count, 2)), rng.normal(size=(count, 2))]
            self.action = np.hstack(parts, dtype=np.float32)

    def stack(self, t):
        """Returns the two newest observations of row t's episode, end to end."""
        return np.concatenate([self.observation[t if is_first(t) else t - 1], self.observation[t]])

    def items(self, window):
        """Returns the first trained row of each item that has a step."""
        starts = range(window.before, len(STORY) - window.trained - window.after + 1, window.stride)
        return [t for t in starts if any(map(is_step, range(t, t + window.stride)))]

    def windows(self, window, burn_in=0):
        """Returns the columns of one batch of all items, as a replay serves them."""
        starts = np.array(self.items(window))
        rows = starts[:, None] + np.arange(-window.before, window.trained + window.after)
        names = ("observation", "reward", "flags", "action", "log_prob")
        columns = {name: getattr(self, name)[rows] for name in names}
        return {**columns, "weight": self.weight[starts], "state": self.state[starts - burn_in]}

    def batch(self, algorithm, burn_in=0):
        columns, kind = self.windows(algorithm.window, burn_in), algorithm.batch_class
        return kind(*(torch.from_numpy(columns[name]) for name in kind._fields))

    def reward_at(self, t, settings):
        """Returns the reward that led to row t, as a loss sees it."""
        reward = float(self.reward[t])
        return settings.reward_scale * (
            max(-1, min(1, reward)) if settings.clip_rewards else reward
        )

    def n_step(self, t, settings):
        """Returns the discounted rewards after row t, the bootstrap's discount, and its row."""
        total, discount = 0.0, 1.0
        for row in range(t + 1, t + settings.n_step + 1):
            total += discount * self.reward_at(row, settings)
            discount *= settings.gamma * has_future(row)
            if ends_a_return(row):
                break
        return total, discount, row


def is_first(t):
    return STORY[t] == "f"


def is_step(t):
    return STORY[t] not in "tc"


def ends_a_return(t):
    return STORY[t] in "tcl"


def has_future(t):
    return STORY[t] not in "tl"
