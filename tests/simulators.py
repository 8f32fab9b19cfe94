"""Environments as users really have them: odd, slow or faulty."""

import fcntl
import os
import random
import signal
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete


class Guess(gym.Env):
    """One step, which pays for naming the bit that the last value of the observation shows."""

    action_space = Discrete(2)

    def __init__(self, shape=(2,), low=-1, high=1, dtype="float32", inverted=False, prize=1.0):
        self.observation_space = Box(low, high, tuple(shape), np.dtype(dtype).type)
        self.inverted, self.prize = inverted, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        return self.show(), self.prize * (action == self.bit ^ self.inverted), True, False, {}

    def show(self):
        space = self.observation_space
        view = np.zeros(space.shape, space.dtype)
        corner = tuple(slice(-2, None) for _ in space.shape)
        view[corner] = (space.high if self.bit else space.low)[corner]
        return view


class TwoViews(Guess):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(a=Dict(board=Box(0, 1, (4, 4, 9))), b=Box(-1, 1, (5, 3)))

    def show(self):
        return {"a": {"board": np.zeros((4, 4, 9))}, "b": np.zeros((5, 3))}


class Dice(Guess):
    """Draws from every global generator, also while it is built."""

    def __init__(self):
        super().__init__(prize=1 + random.random())

    def step(self, action):
        view, reward, *rest = super().step(action)
        return view, reward + random.random() + np.random.rand() + float(torch.rand(())), *rest


WRONG = {
    "array reward": lambda o, r: (o, np.float32([r]), np.array([True]), None, {}),
    "four values": lambda o, r: (o, r, True, {}),
    "long observation": lambda o, r: (np.zeros(3), r, True, False, {}),
    "no observation": lambda o, r: (None, r, True, False, {}),
    "text observation": lambda o, r: (["a", "b"], r, True, False, {}),
    "huge observation": lambda o, r: (np.array([0, 1e300]), r, True, False, {}),
    "huge reward": lambda o, r: (o, -1e300, True, False, {}),
    "two rewards": lambda o, r: (o, [1, 2], True, False, {}),
    "no reward": lambda o, r: (o, None, True, False, {}),
    "text flag": lambda o, r: (o, r, "no", False, {}),
    "no info": lambda o, r: (o, r, True, False, None),
    "shades": lambda o, r: (np.float32([0, 0.5]), r, True, False, {}),
}


class Wrong(Guess):
    def __init__(self, how, after=0):
        super().__init__(**({"low": 0, "high": 255, "dtype": "uint8"} if how == "shades" else {}))
        self.how, self.left = how, after

    def step(self, action):
        self.left, result = self.left - 1, super().step(action)
        return WRONG[self.how](*result[:2]) if self.left < 0 else result


class Counter(gym.Env):
    """Shows its first seed and its step, and ends at step 7.

    One whose first seed is a multiple of `every` goes wrong at step `at` of its fourth episode.
    """

    observation_space, action_space = Box(0, 1e9, (3,)), Discrete(2)

    def __init__(self, fault=None, every=4, at=3, step_seconds=0.0, slow_reset=False):
        self.fault, self.every, self.at, self.episode = fault, every, at, -1
        self.step_seconds, self.slow_reset = step_seconds, slow_reset

    def reset(self, *, seed=None, options=None):
        self.name = self.name if seed is None else seed % 2**20
        self.episode, self.t = self.episode + 1, 0
        time.sleep(300 * (self.slow_reset and self.is_chosen))
        return self.show()[0], {}

    def step(self, action):
        time.sleep(self.step_seconds * (1 + self.name % 3))
        self.t += 1
        return *self.show(), self.t == 7, False, {}

    @property
    def is_chosen(self):
        return self.episode == 3 and self.name % self.every == 0 and self.name > 0

    def show(self):
        view, reward = np.float32([self.name, self.episode, self.t]), 1.0
        match self.is_chosen and self.t == self.at and self.fault:
            case "raise":
                raise OSError("the simulator is on fire")
            case "exit":
                sys.exit()
            case "crash":
                signal.raise_signal(signal.SIGSEGV)
            case "hang":
                time.sleep(300)
            case "deaf hang":
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                time.sleep(300)
            case "nan reward":
                reward = float("nan")
            case "nan observation":
                view[1] = np.inf
        return view, reward


class Flaky(gym.Wrapper):
    def __init__(self, env, rate):
        super().__init__(env)
        self.rate = rate

    def step(self, action):
        if self.np_random.random() < self.rate:
            raise RuntimeError("the simulator lost its connection")
        return self.env.step(action)


class Doomed(Guess):
    """Works until a file appears."""

    def __init__(self, file):
        super().__init__()
        self.file = file

    def step(self, action):
        if os.path.exists(self.file):
            raise OSError("the licence server is gone")
        return super().step(action)


class Licensed(Guess):
    """Only one can run at a time."""

    def __init__(self, file):
        super().__init__()
        self.licence = open(file, "w")  # noqa: SIM115
        fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.licence.close()


class SlowToBuild(Guess):
    """Each notes when it was begun and finished."""

    def __init__(self, file):
        super().__init__()
        began = time.time()
        time.sleep(1.2)
        with open(file, "a") as extras:
            print(began, time.time(), file=extras)


class Heavy(Guess):
    """Slow, and multiplies matrices that are large enough for torch's thread pool."""

    def step(self, action):
        time.sleep(0.003)
        torch.ones(200, 200) @ torch.ones(200, 200)
        return super().step(action)


class Frame:
    pass


OldGym = type("OldGym", (type("Env", (), {"__module__": "gym.core"}),), {})


def register_games():
    """Nothing calls it, so its id stays unknown."""
    gym.register("Own/Game-v1", Guess)


gym.register("LimitedWrong-v0", Wrong, max_episode_steps=9)


class Garbled(gym.Wrapper):
    """Its steps' observations end in a wrong value. Closing it makes a file."""

    def __init__(self, env, value, file):
        super().__init__(env)
        self.value, self.file = {"nan": float("nan"), "function": lambda: 1}[value], file

    def step(self, action):
        observation, *rest = self.env.step(action)
        return [*observation[:-1], self.value], *rest

    def close(self):
        open(self.file, "w").close()
