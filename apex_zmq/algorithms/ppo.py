"""PPO (Schulman et al., 2017). Every batch comes from one version of the weights, pi_old.

    once a batch  advantage A by GAE (Schulman et al., 2016), and value target v = V + A
    objective     min(q A, clip(q, 1 - clip, 1 + clip) A),  q = pi(a) / pi_old(a)
    loss          mean of -objective + value_cost (V - v)^2 / 2 - entropy_cost entropy

It makes several passes over a batch, each in shuffled minibatches.

Departures from the paper:
- Advantages are normalized in each minibatch, as in the authors' code.
- The value loss is halved, so `value_cost: 1` equals a coefficient of 0.5 elsewhere.
- A recurrent network's minibatches are whole unrolls. Each starts from its actor's state.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.base import Loss, UpdateContext, Updates
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
)
from apex_zmq.algorithms.returns import Estimates, v_trace
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Positive
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError

_MOST_LOG_RATIO = 20.0  # the ratio is far outside the clip by then, and must not overflow


class PpoSettings(PolicyGradientSettings):
    learning_rate: Schedule = 3e-4
    max_grad_norm: Positive | None = 0.5
    unroll_length: Count = 64
    normalize_advantages: bool = True
    clip: Positive = 0.2
    """The objective gains nothing from moving an action's probability by more than this share."""
    passes: Count = 10
    """Times that each batch is used."""
    minibatches: Count = 4
    """Updates in each pass, each on its own part of the batch."""


class PpoBatch(NamedTuple):
    """Without an LSTM each step is a rollout of its own, so that steps can be shuffled."""

    rollouts: Rollouts  # without the row to bootstrap from
    estimates: Estimates


class Ppo(PolicyGradient[PpoSettings]):
    settings_class = PpoSettings
    flow = "synchronous"
    unused_keys = (
        *PolicyGradient.unused_keys,
        *("replay.capacity", "actors.chunk_length", "algorithm.max_policy_lag"),
    )

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        s = self.settings
        lag = s.passes * s.minibatches - 1  # that of a batch's own last update
        self.updates = Updates(s.passes, s.minibatches, max_policy_lag=lag, shuffles=True)
        rows = config.learner.batch_size * (1 if config.network.recurrent else s.unroll_length)
        if s.minibatches > rows:
            raise ConfigError(
                f"algorithm.minibatches ({s.minibatches}) is above the {rows} parts of a batch, so "
                "some would be empty; raise learner.batch_size"
            )

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        learner = {"batch_size": config.actors.count * config.actors.envs, "publish_seconds": 0}
        config = config.with_section_defaults(learner=learner, actors={"poll_seconds": 1})
        return super().apply_defaults(config)

    def begin_batch(self, batch: Rollouts, context: UpdateContext) -> PpoBatch:
        s = self.settings
        value = self.network(batch.observation, batch.first, batch.state).value
        on_policy = torch.zeros_like(batch.log_prob)  # for which V-trace is GAE
        estimates = v_trace(value, batch.reward, batch.flags, on_policy, s.gamma, s.trace_lambda)
        steps = Rollouts(*(x if x is batch.state else x[:, : s.unroll_length] for x in batch))
        if self.config.network.recurrent:
            return PpoBatch(steps, estimates)
        steps = steps._replace(state=value.new_zeros(*steps.weight.shape, 0))
        steps = Rollouts(*(x.flatten(0, 1)[:, None] for x in steps))
        estimates = Estimates(*(x.reshape(-1, 1) for x in estimates))
        return PpoBatch(steps._replace(state=steps.state[:, 0]), estimates)

    def loss(self, batch: PpoBatch, context: UpdateContext) -> Loss:
        rollouts, (target, advantage) = batch
        advantage = self.scaled(advantage, rollouts.weight, self.network, context.group)
        outputs = self.network(rollouts.observation, rollouts.first, rollouts.state)
        log_ratio = self.distribution.log_prob(outputs.policy, rollouts.action) - rollouts.log_prob
        objective, clipped = clipped_objective(log_ratio, advantage, self.settings.clip)
        kl = log_ratio.detach() ** 2 / 2  # an estimate, for the metrics
        return self.actor_critic_loss(
            rollouts, outputs, objective, target, context, kl=kl, clipped_share=clipped
        )


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """Returns PPO's objective (Schulman et al., 2017, eq. 7), and 1 where the ratio is clipped."""
    ratio = log_ratio.clamp(max=_MOST_LOG_RATIO).exp()
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    return objective, ((ratio.detach() - 1).abs() > clip).float()
