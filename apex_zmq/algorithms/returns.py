"""N-step and categorical returns, value rescaling and V-trace. A row is one time step."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.experience.rows import FINAL, LIFE_LOST, TERMINATED

_RESCALE_EPSILON = 1e-3


class NStep(NamedTuple):
    """An n-step return, whose target is `reward + discount * value(s[t + steps])`."""

    reward: Tensor  # [...]
    discount: Tensor  # [...]
    steps: Tensor  # [...] int64, from 1 to n

    def of(self, bootstrap: Tensor) -> Tensor:
        """Returns the [..., Z] targets for [..., Z] values at the bootstrap observation."""
        return self.reward[..., None].addcmul(self.discount[..., None], bootstrap)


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


def at_bootstrap(values: Tensor, returns: NStep) -> Tensor:
    """Picks each step's bootstrap row, where its n-step return ends.

    values: [B, T + n, Z]; returns: [B, T]; the result: [B, T, Z].
    """
    rows = returns.steps + torch.arange(returns.steps.shape[1], device=values.device)
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[2]))


def project(values: Tensor, probabilities: Tensor, low: float, high: float) -> Tensor:
    """Projects [..., Z] values onto Z even atoms (Bellemare et al., 2017, eq. 7).

    Each value's probability is split between the two atoms around it, by nearness.
    """
    last = values.shape[-1] - 1
    position = ((values - low) * (last / (high - low))).clamp(0, last)
    below = position.long().clamp(0, last - 1)  # also a NaN's, which must not index out of range
    upper = probabilities * (position - below)
    projected = torch.zeros_like(upper).scatter_add_(-1, below, probabilities - upper)
    return projected.scatter_add_(-1, below + 1, upper)


def rescale(value: Tensor) -> Tensor:
    """sign(x) (sqrt(|x| + 1) - 1) + epsilon x  (Pohlen et al., 2018)."""
    return value * (1 / ((value.abs() + 1).sqrt() + 1) + _RESCALE_EPSILON)


def rescale_slope(value: Tensor) -> Tensor:
    return 0.5 * (value.abs() + 1).rsqrt() + _RESCALE_EPSILON


def unscale(scaled: Tensor) -> Tensor:
    """The inverse of `rescale`, in a form that avoids floating-point cancellation."""
    slope = 1 + 2 * _RESCALE_EPSILON
    root = 2 * scaled / (slope + (slope**2 + 4 * _RESCALE_EPSILON * scaled.abs()).sqrt())
    return root * (root.abs() + 2)


class Estimates(NamedTuple):
    target: Tensor  # [B, T] for the value
    advantage: Tensor  # [B, T] for the policy


def v_trace(
    value: Tensor, reward: Tensor, flags: Tensor, log_ratio: Tensor, gamma: float, lambda_: float
) -> Estimates:
    """V-trace (Espeholt et al., 2018, section 4 and its remark 2), with both ratios cut at 1.

        rho[t]       = min(1, pi(a[t]) / mu(a[t]))
        advantage[t] = rho[t] (r[t + 1] + gamma V[t + 1] - V[t] + gamma lambda advantage[t + 1])
        target[t]    = V[t] + advantage[t]

    With ratios of 1 the advantage is GAE. A final observation's advantage is 0, so no trace crosses
    into the next episode. After a truncation its value is the bootstrap; after a termination or a
    lost life there is none.

    value, reward, flags: [B, T + 1]; log_ratio: [B, T].
    """
    discount = step_discounts(flags, gamma)
    rho = log_ratio.clamp(max=0).exp() * ((flags[:, :-1] & FINAL) == 0)
    errors = rho * (reward[:, 1:] + discount * value[:, 1:] - value[:, :-1])
    advantage = sum_backwards(errors, rho * discount * lambda_)
    return Estimates(value[:, :-1] + advantage, advantage)


def step_discounts(flags: Tensor, gamma: float) -> Tensor:
    """Returns the [B, T] discounts between [B, T + 1] rows: 0 at a termination or a lost life."""
    return gamma * ((flags[:, 1:] & (TERMINATED | LIFE_LOST)) == 0)


def sum_backwards(terms: Tensor, decay: Tensor) -> Tensor:
    """Returns the [B, T] sums x[t] = terms[t] + decay[t] x[t + 1]. It overwrites `terms`."""
    rows, decays = terms.unbind(1), decay.unbind(1)
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decays[t], rows[t + 1])
    return terms
