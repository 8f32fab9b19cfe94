"""Pong steps a second on one core, with nothing but the emulator. Other times scale with it."""

import time

import ale_py
import numpy as np

ENVS, STEPS = 8, 1_000


def steps_per_second():
    games = ale_py.AtariVectorEnv("pong", ENVS, num_threads=1)
    games.reset(seed=0)
    actions = np.random.default_rng(0).integers(6, size=(STEPS, ENVS))
    began = time.perf_counter()
    for action in actions:
        games.step(action)
    return ENVS * STEPS / (time.perf_counter() - began)


if __name__ == "__main__":
    print(f"AtariVectorEnv, Pong: {steps_per_second():,.0f} steps a second")
