"""APPO: PPO's clipped objective on IMPALA's pipeline, close to IMPACT (Luo et al., 2020).

A target network stands between the actors' old policies mu and the policy pi that is trained.

    once a batch  advantage A and value target v by V-trace, from mu to the target's policy
    objective     min(q A, clip(q, 1 - clip, 1 + clip) A) - kl_cost KL(pi_target || pi),
                  q = pi(a) / pi_target(a)
    loss          mean of -objective + value_cost (V - v)^2 / 2 - entropy_cost entropy

Departures from IMPACT:
- V-trace's cut ratio is part of A. IMPACT puts a cut ratio into q instead.
- `normalize_advantages` centres A after that ratio, so a step whose ratio is near 0 still gets a
  gradient.
- A batch is used `passes` times in a row, and not from a circular buffer.
"""

from typing import Annotated, NamedTuple

from pydantic import Field
from torch import Tensor

from apex_zmq.algorithms.base import Loss, UpdateContext, Updates
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
)
from apex_zmq.algorithms.ppo import clipped_objective
from apex_zmq.algorithms.returns import Estimates, v_trace
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Positive, Whole
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.spaces import Spaces


class AppoSettings(PolicyGradientSettings):
    normalize_advantages: bool = True
    max_policy_lag: Whole = 400
    clip: Positive = 0.2
    """The objective gains nothing from moving an action's probability by more than this share."""
    kl_cost: Annotated[float, Field(ge=0)] = 0.0
    """The weight of the divergence from the target network."""
    passes: Count = 2
    """How often each batch is trained on (epochs)."""
    minibatches: Count = 1
    """Updates in each pass, each on its own part of the batch's unrolls."""
    target_every_updates: Count = 2
    """How often the target network moves towards the online one."""


class AppoBatch(NamedTuple):
    """A batch of unrolls, with the target network's policy and its V-trace estimates."""

    rollouts: Rollouts
    policy: Tensor  # [B, T, ...]
    log_prob: Tensor  # [B, T]
    estimates: Estimates


class Appo(PolicyGradient[AppoSettings]):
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

    def begin_batch(self, batch: Rollouts, context: UpdateContext) -> AppoBatch:
        s = self.settings
        policy, value, _ = context.target(batch.observation, batch.first, batch.state)
        log_prob = self.distribution.log_prob(policy[:, :-1], batch.action)
        target, advantage = v_trace(
            value, batch.reward, batch.flags, log_prob - batch.log_prob, s.gamma, s.trace_lambda
        )
        advantage = self.scaled(advantage, batch.weight, context.target, context.group)
        return AppoBatch(batch, policy[:, :-1], log_prob, Estimates(target, advantage))

    def loss(self, batch: AppoBatch, context: UpdateContext) -> Loss:
        rollouts, (target, advantage) = batch.rollouts, batch.estimates
        outputs = self.network(rollouts.observation[:, :-1], rollouts.first[:, :-1], rollouts.state)
        log_ratio = self.distribution.log_prob(outputs.policy, rollouts.action) - batch.log_prob
        objective, clipped = clipped_objective(log_ratio, advantage, self.settings.clip)
        kl = self.distribution.kl(batch.policy, outputs.policy)
        objective = objective - self.settings.kl_cost * kl
        return self.actor_critic_loss(
            rollouts, outputs, objective, target, context, kl=kl, clipped_share=clipped
        )
