"""Ape-X DQN (Horgan et al., 2018): double, dueling, n-step Q-learning from prioritized replay.

    target    G = r[t+1] + ... + gamma^(n-1) r[t+n] + gamma^n Q_target(s', argmax_a Q(s', a))
    loss      mean of w huber(G - Q(s, a)), with the importance weight w
    priority  |G - Q(s, a)|

Departures from the paper:
- The loss is Huber's, where the paper's is squared.
- The optimizer is Adam by default; `optimizer: rmsprop` is the paper's.
- Each environment has its own epsilon, not each actor, and it falls from 1 at the run's start.
"""

from typing import Self, TypeVar

from torch import Tensor, nn

from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.q_learning import QLearning, QSettings, Steps, double_q, of_action
from apex_zmq.algorithms.returns import NStep, rescaled_target, unscale


class ApexSettings(QSettings):
    rescale_values: bool = False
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

    def q_values(self, estimates: Tensor) -> Tensor:
        return mean_return(estimates, self.settings)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        return td_target(returns, bootstrap, self.settings)

    def losses(self, features: Tensor, a_t: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each step's loss, and the [..., Z] estimate of the action that was taken."""
        taken = of_action(self.estimate(self.network, features, self.rng), a_t)
        return nn.functional.huber_loss(taken, target, reduction="none").squeeze(-1), taken

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return td_error(taken, target)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        forward = self.forward(batch, context)
        target = self.target(batch.returns, double_q(forward))
        losses, taken = self.losses(forward.features, batch.a_t, target)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))


def td_target(returns: NStep, bootstrap: Tensor, settings: ApexSettings) -> Tensor:
    """Returns R + gamma^n bootstrap, with value rescaling if the settings ask for it."""
    return rescaled_target(returns, bootstrap) if settings.rescale_values else returns.of(bootstrap)


def td_error(taken: Tensor, target: Tensor) -> Tensor:
    """Returns |G - Q(s, a)|, of the means of [..., Z] estimates."""
    return (_mean(target) - _mean(taken)).abs()


def mean_return(estimates: Tensor, settings: ApexSettings) -> Tensor:
    """Returns the mean of [..., Z] equally likely returns, in reward units."""
    return _mean(unscale(estimates) if settings.rescale_values else estimates)


def _mean(estimates: Tensor) -> Tensor:
    return estimates.squeeze(-1) if estimates.shape[-1] == 1 else estimates.mean(-1)
