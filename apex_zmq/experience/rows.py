"""A row is one observation of one environment, the reward that led to it, and the action taken.

An episode's final observation has a row of its own. Its action reaches no environment, so that
row is never trained on and never counts as a step.
"""

from typing import NamedTuple

import numpy as np

FIRST = 1
TERMINATED = 2
TRUNCATED = 4
LIFE_LOST = 8  # cuts the bootstrap only: the episode and its frame stack go on
FINAL = TERMINATED | TRUNCATED

# Arrays by name that share their leading axes: observation, reward, flags, action, and whatever
# the algorithm notes beside them.
Columns = dict[str, np.ndarray]


class Step(NamedTuple):
    """What E environments show before they get an action."""

    observation: np.ndarray  # [E, D] or [E, H, W, C], unstacked
    reward: np.ndarray  # [E] float64, as the environment scores it
    flags: np.ndarray  # [E] uint8


def is_step(flags: np.ndarray) -> np.ndarray:
    """Whether each row's action reaches its environment."""
    return (flags & FINAL) == 0
