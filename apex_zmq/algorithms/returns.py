"""Returns, as pure functions."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.experience.rows import FINAL, LIFE_LOST, TERMINATED


class NStep(NamedTuple):
    """The target is `reward + discount * value(s[t + steps])`."""

    reward: Tensor  # [...]
    discount: Tensor  # [...]
    steps: Tensor  # [...] int64, from 1 to n


def n_step(reward: Tensor, flags: Tensor, gamma: float) -> NStep:
    """The n-step return from row t (Sutton and Barto, 2018, section 7.1).

        sum over k < m of gamma^k r[t + 1 + k],  discount gamma^m

    m is n, or the distance to the first row that ends an episode or a life. After a termination
    or a lost life the discount is 0. After a truncation, row t + m holds the true final
    observation, and the bootstrap stands.

    reward, flags: [..., n], of rows t + 1 to t + n.
    """
    ends = (flags & (FINAL | LIFE_LOST)) != 0
    counted = ends.cumsum(-1) == ends  # no end lies before this row
    steps = counted.sum(-1)
    powers = gamma ** torch.arange(flags.shape[-1], device=flags.device)
    stopped = (counted & ((flags & (TERMINATED | LIFE_LOST)) != 0)).any(-1)
    return NStep((reward * counted * powers).sum(-1), gamma**steps * ~stopped, steps)


def td_error(returns: NStep, q_t: Tensor, bootstrap: Tensor) -> Tensor:
    """Target minus estimate. Its absolute value is the priority, on actors and the learner."""
    return returns.reward + returns.discount * bootstrap - q_t
