"""Plays at random for a moment, to learn what an environment's rewards are like."""

import time

import numpy as np

from apex_zmq.envs.pool import Environments
from apex_zmq.envs.spaces import random_actions

_STEPS, _SECONDS = 2_000, 2.0  # whichever comes first


def random_rewards(envs: Environments) -> np.ndarray:
    rng, step = np.random.default_rng(0), envs.reset(seed=0)
    rewards: list[float] = []
    deadline = time.monotonic() + _SECONDS
    while len(rewards) < _STEPS and time.monotonic() < deadline:
        actions = random_actions(envs.spaces, step.observation, rng)
        step = envs.step(step.envs, actions)
        rewards += step.reward.tolist()
    return np.array(rewards)
