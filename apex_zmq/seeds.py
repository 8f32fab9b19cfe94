"""Independent random streams, all from the run's one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    NETWORK = 0
    REPLAY = 1
    EXPLORATION = 2
    ENVIRONMENTS = 3
    EVALUATION = 4
    LEARNING = 5


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def env_seed(seed: int, stream: Stream, index: int, envs: int) -> int:
    """The first of `envs` consecutive seeds, below ale-py's limit of 2**31.

    Each index has a block of its own, so actors' environments cannot share a seed by chance.
    """
    block = max(envs, 2**14)
    start = int(generator(seed, stream).integers(2**31))
    return (start + index) % (2**31 // block) * block
