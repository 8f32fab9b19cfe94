"""Plays at random for a moment, to learn how large an environment's rewards are."""

import time

import numpy as np

from apex_zmq.envs.pool import Environments
from apex_zmq.envs.spaces import random_actions

_STEPS, _SECONDS = 2_000, 2.0  # whichever comes first


def typical_reward(envs: Environments) -> float | None:
    """Returns the root mean square of the rewards that are not 0, or None if all are."""
    rng, step = np.random.default_rng(0), envs.reset(seed=0)
    rewards: list[float] = []
    deadline = time.monotonic() + _SECONDS
    while len(rewards) < _STEPS and time.monotonic() < deadline:
        actions = random_actions(envs.spaces, step.observation, rng)
        step = envs.step(step.envs, actions)
        rewards += step.reward.tolist()
    sizes = [reward**2 for reward in rewards if reward]
    return float(np.sqrt(np.mean(sizes))) if sizes else None
