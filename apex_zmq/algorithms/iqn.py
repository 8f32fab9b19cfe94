"""IQN (Dabney et al., 2018): the network gives the return's quantile at any fraction tau.

    target    G[j] = R + gamma^n Z_target(s', argmax_a Q(s', a), tau[j]), for N' fractions
    loss      mean of w times: the quantile loss between N quantiles Z(s, a, tau[i]) and G,
              plus (mean G - mean Z)^2 / 2
    priority  |mean G - mean Z|

Departures from the paper:
- Fractions are drawn one from each equal part of (0, 1), and a batch shares them, so that they are
  embedded once. Evaluation takes each part's middle.
- The paper's quantile Huber loss (`huber_loss`) draws the mean towards the median. Here the
  squared term alone moves the mean, and the quantile loss only the spread around it.
- By default it is double, dueling, n-step and prioritized, as Ape-X is.
"""

import torch
from torch import Tensor, nn

from apex_zmq.algorithms.apex import Apex, ApexSettings, td_loss
from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.q_learning import Steps, double_q, of_action
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.networks.heads import QuantileHead
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.q_network import QNetwork


class IqnSettings(ApexSettings):
    quantiles: Count = 8
    """N: the quantiles that each step trains."""
    target_quantiles: Count = 8
    """N': the quantiles that make up a step's target."""
    acting_quantiles: Count = 32
    """K: the quantiles whose mean picks an action, both to act and for the double bootstrap."""


class Iqn(Apex[IqnSettings]):
    """The head gives quantiles at random fractions, or at evenly spaced ones without an `rng`."""

    settings_class = IqnSettings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        return super().apply_defaults(config.with_section_defaults(network={"head_hidden": (64,)}))

    def make_head(self, features: int) -> nn.Module:
        return QuantileHead(features, self.action_head(features, 1))

    @property
    def head_floats(self) -> int:
        s = self.settings
        widths = self.network.torso.features + sum(self.config.network.head_hidden)
        quantiles = 2 * s.quantiles + s.target_quantiles + s.acting_quantiles
        return 4 * quantiles * (widths + self.actions) + 6 * s.quantiles * s.target_quantiles

    def estimate(self, network: QNetwork, features: Tensor, rng: Noise | None) -> Tensor:
        return network.head(features, _draw(features, self.settings.acting_quantiles, rng), rng)

    def target_estimate(self, target: QNetwork, features: Tensor, rng: Noise) -> Tensor:
        return target.head(features, _draw(features, self.settings.target_quantiles, rng), rng)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        forward = self.forward(batch, context)
        target = self.target(batch.returns, double_q(forward))
        fractions = _draw(target, self.settings.quantiles, context.rng)
        taken = of_action(self.network.head(forward.features, fractions, context.rng), batch.a_t)
        losses = distribution_loss(taken, fractions, target, self.settings)
        note_values(taken, target, batch.is_step, self.q_values)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))


def _draw(like: Tensor, count: int, rng: Noise | None) -> Tensor:
    """Returns a point in each of `count` equal parts of (0, 1): the middle without `rng`."""
    if rng is None:
        return (torch.arange(count, device=like.device) + 0.5) / count
    return rng.stratified(count)


def distribution_loss(
    quantiles: Tensor, fractions: Tensor, target: Tensor, settings: ApexSettings
) -> Tensor:
    """Returns each step's loss, for [..., N] quantiles and a [..., N'] target."""
    if settings.huber_loss:
        return quantile_loss(quantiles, fractions, target)
    mean = quantiles.mean(-1, keepdim=True)
    errors = target[..., None, :] - (quantiles - mean + mean.detach())[..., None]
    pinball = ((fractions[..., None] - (errors < 0).float()) * errors).mean(-1).sum(-1)
    return pinball + td_loss(quantiles, target, settings)


def quantile_loss(quantiles: Tensor, fractions: Tensor, target: Tensor) -> Tensor:
    """The quantile Huber loss, with kappa 1 (Dabney et al., 2018, eq. 3).

        sum over i of the mean over j of |fraction[i] - (d < 0)| huber(d),
        d = target[j] - quantile[i]

    quantiles, fractions: [..., N]; target: [..., N'].
    """
    quantiles, target = torch.broadcast_tensors(quantiles[..., None], target[..., None, :])
    huber = nn.functional.huber_loss(quantiles, target, reduction="none")
    return ((fractions[..., None] - (target < quantiles).float()).abs() * huber).mean(-1).sum(-1)
