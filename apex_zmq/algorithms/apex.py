"""Ape-X DQN (Horgan et al., 2018): double, dueling, n-step Q-learning from prioritized replay."""

from typing import Self, TypeVar

from torch import Tensor, nn

from apex_zmq.algorithms.q_learning import QLearning, QSettings, of_action
from apex_zmq.algorithms.returns import NStep, rescale, unscale


class ApexSettings(QSettings):
    rescale_values: bool = False
    """The network learns about the root of the return, so that rewards need no clipping."""

    def for_atari(self) -> Self:
        return self.with_defaults(clip_rewards=not self.rescale_values)


S = TypeVar("S", bound=ApexSettings)


class Apex(QLearning[S]):
    """An estimate is equally likely returns: one here, and several in a subclass."""

    settings_class = ApexSettings

    def make_head(self, features: int) -> nn.Module:
        return self.action_head(features, 1)

    def q_values(self, estimates: Tensor) -> Tensor:
        return (unscale(estimates) if self.settings.rescale_values else estimates).mean(-1)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        if self.settings.rescale_values:
            return rescale(returns.of(unscale(bootstrap)))
        return returns.of(bootstrap)

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return (target.mean(-1) - taken.mean(-1)).abs()

    def losses(self, features: Tensor, a_t: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        taken = of_action(self.estimate(self.network, features, self.rng), a_t)
        return nn.functional.huber_loss(taken, target, reduction="none")[..., 0], taken
