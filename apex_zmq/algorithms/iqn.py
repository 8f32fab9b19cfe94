"""IQN (Dabney et al., 2018): the network gives the return's quantile at any fraction."""

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.algorithms.apex import Apex, ApexSettings
from apex_zmq.algorithms.q_learning import of_action
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.networks.heads import QuantileHead
from apex_zmq.networks.noise import Rng, beside
from apex_zmq.networks.q_network import QNetwork


class IqnSettings(ApexSettings):
    quantiles: Count = 8
    """N: the quantiles that each step trains."""
    target_quantiles: Count = 8
    """N': those that make up its target."""
    acting_quantiles: Count = 32
    """K: those whose mean picks an action, on actors, in evaluation, for a double bootstrap."""


class Iqn(Apex[IqnSettings]):
    """An estimate is quantiles at random fractions, and without an `rng` at even ones."""

    settings_class = IqnSettings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        return super().apply_defaults(config.with_section_defaults(network={"head_hidden": (64,)}))

    def make_head(self, features: int) -> nn.Module:
        return QuantileHead(features, self.action_head(features, 1))

    def estimate(self, network: QNetwork, features: Tensor, rng: Rng) -> Tensor:
        return network.head(features, _draw(features, self.settings.acting_quantiles, rng), rng)

    def target_estimate(self, target: QNetwork, features: Tensor) -> Tensor:
        fractions = _draw(features, self.settings.target_quantiles, self.rng)
        return target.head(features, fractions, self.rng)

    def losses(self, features: Tensor, a_t: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        fractions = _draw(features, self.settings.quantiles, self.rng)
        taken = of_action(self.network.head(features, fractions, self.rng), a_t)
        return quantile_loss(taken, fractions, target), taken


def _draw(features: Tensor, count: int, rng: Rng) -> Tensor:
    """[count] fractions, one from each equal part of (0, 1). The batch shares them."""
    offsets = 0.5 if rng is None else rng.random(count)
    return beside(features, ((np.arange(count) + offsets) / count).astype(np.float32))


def quantile_loss(quantiles: Tensor, fractions: Tensor, target: Tensor) -> Tensor:
    """The quantile Huber loss, with kappa 1 (Dabney et al., 2018, eq. 3).

        sum over i of the mean over j of |fraction[i] - (d < 0)| huber(d),
        d = target[j] - quantile[i]

    quantiles, fractions: [..., N]; target: [..., N'].
    """
    quantiles, target = torch.broadcast_tensors(quantiles[..., None], target[..., None, :])
    huber = nn.functional.huber_loss(quantiles, target, reduction="none")
    return ((fractions[..., None] - (target < quantiles).float()).abs() * huber).mean(-1).sum(-1)
