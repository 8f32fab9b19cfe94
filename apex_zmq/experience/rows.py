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

RECENT_EPISODES = 100  # that `episode_return` and the info metrics are the means of

# Arrays by name that share their leading axes: observation, reward, flags, action, and whatever
# the algorithm notes beside them.
Columns = dict[str, np.ndarray]


class Step(NamedTuple):
    """The next row of each of the N environments that are ready, before they get an action."""

    observation: np.ndarray  # [N, D] or [N, H, W, C], unstacked
    reward: np.ndarray  # [N] float64, as the environment scores it
    flags: np.ndarray  # [N] uint8
    envs: np.ndarray  # [N] which environments these are, in rising order
    info: np.ndarray  # [N, M] the info metrics; NaN where one is absent

    def select(self, rows: np.ndarray) -> "Step":
        return Step(*(column[rows] for column in self))


def is_step(flags: np.ndarray) -> np.ndarray:
    """Returns whether each row is an environment step, and not an episode's final observation."""
    return (flags & FINAL) == 0
