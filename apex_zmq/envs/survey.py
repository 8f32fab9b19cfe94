"""Plays at random for a moment, to learn what the rewards and the observations are like."""

import time
from collections.abc import Iterator

import numpy as np

from apex_zmq.envs.lineups import OUTCOME
from apex_zmq.envs.pool import Environments
from apex_zmq.envs.spaces import random_actions
from apex_zmq.experience.rows import Step

_STEPS, _SECONDS = 2_000, 2.0  # whichever comes first


def random_rewards(envs: Environments) -> np.ndarray:
    return np.concatenate([step.reward for step in _random_steps(envs)])


def random_observations(envs: Environments) -> np.ndarray:
    """Returns [steps, ...] observations as they are stored."""
    return np.concatenate([step.observation for step in _random_steps(envs)])


def is_zero_sum(game: Environments) -> bool:
    """Returns whether the learning agents' rewards cancel in every game of one environment."""
    total = size = 0.0
    has_stakes = False
    for step in _random_steps(game):
        total, size = total + step.reward.sum(), size + np.abs(step.reward).sum()
        if np.isfinite(game.tags[:, OUTCOME]).any():
            if abs(total) > 1e-6 * size:
                return False
            total, size, has_stakes = 0.0, 0.0, has_stakes or size > 0
        elif len(game.failed):
            total = size = 0.0
    return bool(has_stakes)


def _random_steps(envs: Environments) -> Iterator[Step]:
    rng, rows = np.random.default_rng(0), 0
    yield (step := envs.reset(seed=0))
    deadline = time.monotonic() + _SECONDS
    while (rows := rows + len(step.envs)) < _STEPS and time.monotonic() < deadline:
        yield (step := envs.step(step.envs, random_actions(envs.spaces, step.observation, rng)))
