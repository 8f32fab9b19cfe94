"""Plays at random for a moment, to learn what the rewards and the observations are like."""

import time
from collections.abc import Iterator

import numpy as np

from apex_zmq.envs.lineups import OUTCOME
from apex_zmq.envs.observations import images_of
from apex_zmq.envs.pool import Environments
from apex_zmq.envs.spaces import random_actions
from apex_zmq.experience.rows import Step

_STEPS, _SECONDS = 2_000, 2.0  # whichever comes first


def random_play(envs: Environments) -> Step:
    """Returns all rows, one environment or agent after another. Images are left out."""
    steps = _random_steps(envs)
    if images_of(envs.spaces.observation):
        steps = (step._replace(observation=np.empty((len(step.envs), 0))) for step in steps)
    rows = Step(*map(np.concatenate, zip(*steps, strict=True)))
    return rows.select(np.argsort(rows.envs, kind="stable"))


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
