"""Ape-X DQN (Horgan et al., 2018): double, dueling, n-step Q-learning from prioritized replay.

    target    G = r[t+1] + ... + gamma^(n-1) r[t+n] + gamma^n Q_target(s', argmax_a Q(s', a))
    loss      mean of w (G - Q(s, a))^2 / 2, with the importance weight w
    priority  |G - Q(s, a)|

Departures from the paper:
- `replay.beta` is 1 by default, so that priorities bias no value, and the weights then have a mean
  of 1. The paper's is 0.4, with weights of at most 1.
- By default the optimizer is Adam without gradient clipping, and the target network is copied every
  250 updates. `apex/atari` has the paper's settings.
- Each environment has its own epsilon, not each actor, and it falls from 1 at the run's start.
- The learner trains on `replay.samples_per_step` samples for each new step. In the paper the actors
  and the learner never wait for each other.
- The replay evicts its oldest steps as new ones come, and not in bulk every 100 updates.
- A priority is at least 1e-6.
- A time limit does not cut the bootstrap.
"""

from typing import Annotated, Self, TypeVar

import torch
from torch import Tensor, nn

from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.q_learning import QLearning, QSettings, Steps, masked, of_action
from apex_zmq.algorithms.returns import NStep, rescale, rescale_slope, unscale
from apex_zmq.algorithms.settings import FIXED


class ApexSettings(QSettings):
    huber_loss: bool = False
    """Errors above 1 count in proportion, not squared. Rare large rewards then count for too
    little, so values are nearer the median return than the mean."""
    rescale_values: Annotated[bool, FIXED] = False
    """Value rescaling (Pohlen et al., 2018): targets are about the square root of the return, so
    rewards need no clipping."""

    def for_atari(self) -> Self:
        return self.with_defaults(clip_rewards=not self.rescale_values)


S = TypeVar("S", bound=ApexSettings)


class Apex(QLearning[S]):
    """The head gives one value for each action. A subclass may give Z quantiles instead."""

    settings_class = ApexSettings

    def make_head(self, features: int) -> nn.Module:
        return self.action_head(features, 1)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        online, old, rng, double = self.network, context.target, context.rng, self.settings.double
        features = batch.features(online, old, double=double)  # of s and s', before the heads

        with torch.no_grad():
            q_old = self.target_estimate(old, features.target_next, rng)  # Q_target(s', .)
            q_next = self.estimate(online, features.online_next, rng) if double else q_old
            allowed = batch.next_allowed(self.spaces.observation)
            best = masked(self.q_values(q_next), allowed).argmax(-1)
            target = self.target(batch.returns, of_action(q_old, best))  # G

        losses, q = self.losses(features.online, batch.a_t, target)  # (G - Q(s, a))^2 / 2
        total = batch.mean(batch.weight * losses)
        priorities = batch.priorities(self.errors(q.detach(), target))  # |G - Q(s, a)|
        note_values(q, target, batch.is_step, self.q_values)
        return Loss(total, self.statistics(batch, q), priorities, batch.moments(online))

    # A user's variant overrides these. Actors use `target` and `errors` for initial priorities.

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        if self.settings.rescale_values:
            return rescale(returns.of(unscale(bootstrap)))
        return returns.of(bootstrap)  # the discounted rewards, plus gamma^n times the bootstrap

    def losses(self, features: Tensor, a_t: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each step's loss, and the [..., Z] estimate of the action that was taken."""
        q = of_action(self.estimate(self.network, features, self.rng), a_t)
        return td_loss(q, target, self.settings), q

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return (_mean(target) - _mean(taken)).abs()

    def q_values(self, estimates: Tensor) -> Tensor:
        return _mean(unscale(estimates) if self.settings.rescale_values else estimates)


def td_loss(taken: Tensor, target: Tensor, settings: ApexSettings) -> Tensor:
    """Returns (G - Q)^2 / 2 for each step, between the means of [..., Z] estimates and targets.

    With value rescaling h, it is (h'(V) (h^-1(G) - V))^2 / 2, with V = h^-1(Q). That is least at
    the expected return. The squared error of rescaled values would undervalue large returns.
    """
    q, goal = _mean(taken), _mean(target)
    if settings.huber_loss:
        return nn.functional.huber_loss(q, goal, reduction="none")
    if settings.rescale_values:
        value = _mean(unscale(taken.detach()))
        goal = q.detach() + rescale_slope(value) * (_mean(unscale(target)) - value)
    return nn.functional.mse_loss(q, goal, reduction="none") / 2


def _mean(estimates: Tensor) -> Tensor:
    return estimates.squeeze(-1) if estimates.shape[-1] == 1 else estimates.mean(-1)
