"""Pong steps a second on one core, with nothing but the emulator. Other times scale with it."""

import time

import ale_py
import numpy as np

ENVS, STEPS = 8, 1_000

games = ale_py.AtariVectorEnv("pong", ENVS, num_threads=1)
games.reset(seed=0)
actions = np.random.default_rng(0).integers(6, size=(STEPS, ENVS))
began = time.perf_counter()
for action in actions:
    games.step(action)
print(f"AtariVectorEnv, Pong: {ENVS * STEPS / (time.perf_counter() - began):,.0f} steps a second")
