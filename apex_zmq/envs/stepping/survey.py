"""Plays at random for a moment, to learn what the rewards and the observations are like."""

import time
from collections.abc import Iterator

import numpy as np

from apex_zmq.envs.games.lineups import OUTCOME
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.experience.rows import Step
from apex_zmq.spaces.observations import images_of
from apex_zmq.spaces.spaces import random_actions

_STEPS, _SECONDS = 2_000, 2.0  # play ends at either limit


def random_play(envs: Environments, most_rows: int = _STEPS, *, keeps_images: bool = False) -> Step:
    """Returns the time steps of a short random play, sorted by environment."""
    steps = _random_steps(envs, most_rows)
    if images_of(envs.spaces.observation) and not keeps_images:
        steps = (step._replace(observation=np.empty((len(step.envs), 0))) for step in steps)
    rows = Step(*map(np.concatenate, zip(*steps, strict=True)))
    return rows.select(np.argsort(rows.envs, kind="stable"))


def is_zero_sum(game: Environments) -> bool:
    """Returns whether the learning agents' rewards add up to zero in each game of random play.

    `game` must hold exactly one environment.
    """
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


def _random_steps(envs: Environments, most_rows: int = _STEPS) -> Iterator[Step]:
    rng = np.random.default_rng(0)
    step = envs.reset(seed=0)
    yield step
    rows, deadline = len(step.envs), time.monotonic() + _SECONDS
    while rows < most_rows and time.monotonic() < deadline:
        step = envs.step(step.envs, random_actions(envs.spaces, step.observation, rng))
        rows += len(step.envs)
        yield step
