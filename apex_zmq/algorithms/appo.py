"""APPO: PPO's clipped objective (Schulman et al., 2017) on IMPALA's pipeline.

A target network stands between the actors' old policies and the one being trained. V-trace
corrects from the actors to the target, once for a batch. The clipping, and the optional KL
penalty, keep the trained policy near the target while the batch is used again and again.
"""

from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from apex_zmq.algorithms.base import Loss, Updates
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
    Unrolls,
)
from apex_zmq.algorithms.returns import Estimates
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Positive, Whole
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError
from apex_zmq.networks.actor_critic import ActorCritic

_MOST_LOG_RATIO = 20.0  # beyond it the ratio would overflow long before it told us anything


class AppoSettings(PolicyGradientSettings):
    normalize_advantages: bool = True
    max_policy_lag: Whole = 400
    clip: Positive = 0.2
    """The objective gains nothing from moving an action's probability by more than this share."""
    kl_cost: Annotated[float, Field(ge=0)] = 0.0
    """The weight of the divergence from the target network."""
    passes: Count = 2
    """Times that each batch is used."""
    minibatches: Count = 1
    """Updates in each pass, each on its own part of the batch's unrolls."""
    target_every_updates: Count = 2
    """How often the target network is replaced by a copy of the online one."""


class AppoBatch(NamedTuple):
    """Rollouts, with what the target network makes of them."""

    rollouts: Rollouts
    policy: Tensor  # [B, T, ...]
    log_prob: Tensor  # [B, T]
    estimates: Estimates


class Appo(PolicyGradient[AppoSettings, AppoBatch]):
    settings_class = AppoSettings

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        s = self.settings
        self.updates = Updates(s.passes, s.minibatches, s.target_every_updates, s.max_policy_lag)
        if s.minibatches > config.learner.batch_size:
            raise ConfigError(
                f"algorithm.minibatches ({s.minibatches}) is above learner.batch_size "
                f"({config.learner.batch_size}), so some would be empty"
            )
        if s.max_policy_lag < self.updates.per_batch - 1:
            raise ConfigError(
                f"algorithm.max_policy_lag ({s.max_policy_lag}) is too low for any batch to last "
                f"through its own {self.updates.per_batch} updates"
            )

    def prepare(self, batch: Unrolls, target: ActorCritic) -> AppoBatch:
        rollouts = self.rollouts(batch)
        policy, value, _ = target(rollouts.observation, rollouts.first, rollouts.state)
        log_prob = self.distribution.log_prob(policy[:, :-1], rollouts.action)
        estimates = self.estimate(rollouts, value, log_prob - rollouts.log_prob, target)
        return AppoBatch(rollouts, policy[:, :-1], log_prob, estimates)

    def loss(self, prepared: AppoBatch) -> Loss:
        rollouts, (target, advantage), clip = (
            prepared.rollouts,
            prepared.estimates,
            self.settings.clip,
        )
        outputs = self.network(rollouts.observation[:, :-1], rollouts.first[:, :-1], rollouts.state)
        log_ratio = self.distribution.log_prob(outputs.policy, rollouts.action) - prepared.log_prob
        ratio = log_ratio.clamp(max=_MOST_LOG_RATIO).exp()
        objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        kl = self.distribution.kl(prepared.policy, outputs.policy)
        clipped = ((ratio.detach() - 1).abs() > clip).float()
        objective = objective - self.settings.kl_cost * kl
        return self.total_loss(rollouts, outputs, objective, target, kl=kl, clipped_share=clipped)
