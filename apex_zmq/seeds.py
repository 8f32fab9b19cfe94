"""Independent random streams, all from the run's one seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    NETWORK = 0
    REPLAY = 1
    EXPLORATION = 2
    ENVIRONMENTS = 3
    EVALUATION = 4
    LEARNING = 5
    GLOBAL = 6  # index 0 is the learner's, 1 the evaluator's, and those from 2 on the actors'
    OPPONENTS = 7  # index 0 is the evaluator's, and those from 1 on the actors'
    HINDSIGHT = 8  # index 0 is the datasets', and those from 1 on the actors'


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def env_seed(seed: int, stream: Stream, index: int, envs: int) -> int:
    """Returns the first of `envs` consecutive seeds, below ale-py's limit of 2**31.

    Each `index`, such as an actor's, has its own range, so no two share a seed by chance.
    """
    block = max(envs, 2**14)
    start = int(generator(seed, stream).integers(2**31))
    return (start + index) % (2**31 // block) * block


def seed_global_generators(seed: int, index: int = 0) -> None:
    """Seeds `random`, NumPy and torch, from which an environment or a torso may draw."""
    first, second, third = generator(seed, Stream.GLOBAL, index).integers(2**32, size=3).tolist()
    random.seed(first)
    np.random.seed(second)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(third)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Restores the global generators of `random`, NumPy and torch when the block ends."""
    import torch

    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
