"""IQN (Dabney et al., 2018): the network gives the return's quantile at any fraction tau.

    target    G[j] = R + gamma^n Z_target(s', argmax_a Q(s', a), tau[j]), for N' fractions
    loss      mean of w times the quantile Huber loss between N quantiles Z(s, a, tau[i]) and G
    priority  |mean G - mean Z|

Departures from the paper:
- Fractions are drawn one from each equal part of (0, 1), and a batch shares them, so that they are
  embedded once. Evaluation takes each part's middle.
- By default it is double, dueling, n-step and prioritized, as Ape-X is.
"""

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.algorithms.apex import ApexSettings, mean_return, td_error, td_target
from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.q_learning import QLearning, Steps, double_q, of_action
from apex_zmq.algorithms.returns import NStep
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.networks.heads import QuantileHead
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.q_network import QNetwork


class IqnSettings(ApexSettings):
    quantiles: Count = 8
    """N: the quantiles that each step trains."""
    target_quantiles: Count = 8
    """N': those that make up its target."""
    acting_quantiles: Count = 32
    """K: those whose mean picks an action, on actors, in evaluation, for a double bootstrap."""


class Iqn(QLearning[IqnSettings]):
    """An estimate is quantiles at random fractions, and without an `rng` at even ones."""

    settings_class = IqnSettings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        return super().apply_defaults(config.with_section_defaults(network={"head_hidden": (64,)}))

    def make_head(self, features: int) -> nn.Module:
        return QuantileHead(features, self.action_head(features, 1))

    def estimate(self, network: QNetwork, features: Tensor, rng: Noise | None) -> Tensor:
        return network.head(features, _draw(features, self.settings.acting_quantiles, rng), rng)

    def target_estimate(self, target: QNetwork, features: Tensor, rng: Noise) -> Tensor:
        return target.head(features, _draw(features, self.settings.target_quantiles, rng), rng)

    def q_values(self, estimates: Tensor) -> Tensor:
        return mean_return(estimates, self.settings)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        return td_target(returns, bootstrap, self.settings)

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return td_error(taken, target)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        forward = self.forward(batch, context)
        target = self.target(batch.returns, double_q(forward))
        fractions = _draw(target, self.settings.quantiles, context.rng)
        taken = of_action(self.network.head(forward.features, fractions, context.rng), batch.a_t)
        losses = quantile_loss(taken, fractions, target)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))


def _draw(like: Tensor, count: int, rng: Noise | None) -> Tensor:
    """Returns one fraction from each of `count` equal parts of (0, 1)."""
    if rng is None:
        return (torch.arange(count, device=like.device) + 0.5) / count
    return rng.draw(lambda g: ((np.arange(count) + g.random(count)) / count).astype(np.float32))


def quantile_loss(quantiles: Tensor, fractions: Tensor, target: Tensor) -> Tensor:
    """The quantile Huber loss, with kappa 1 (Dabney et al., 2018, eq. 3).

        sum over i of the mean over j of |fraction[i] - (d < 0)| huber(d),
        d = target[j] - quantile[i]

    quantiles, fractions: [..., N]; target: [..., N'].
    """
    quantiles, target = torch.broadcast_tensors(quantiles[..., None], target[..., None, :])
    huber = nn.functional.huber_loss(quantiles, target, reduction="none")
    return ((fractions[..., None] - (target < quantiles).float()).abs() * huber).mean(-1).sum(-1)
