"""PPO (Schulman et al., 2017). Every batch comes from one version of the weights, pi_old.

    advantage  A[t] = r[t+1] + gamma V[t+1] - V[t] + gamma lambda A[t+1]  (GAE), once for a batch
    target     v = V + A
    objective  min(ratio A, clip(ratio, 1 - clip, 1 + clip) A),  ratio = pi(a) / pi_old(a)
    loss       mean of -objective + value_cost (V - v)^2 / 2 - entropy_cost entropy

It makes several passes over a batch, each in shuffled minibatches.

Departures from the paper:
- Advantages are normalized over the whole batch. The authors' code does so in each minibatch, which
  in a small one leaves little but their signs.
- The value loss is halved, so `value_cost: 1` equals a coefficient of 0.5 elsewhere. It is not
  clipped. With `normalize_returns`, the error is in running deviations of the return.
- `clip` is constant, and by default so is the learning rate; the paper anneals both on Atari.
- Gradients are clipped to a norm of 0.5, as in the authors' code.
- A time limit does not cut the bootstrap.
- With `normalize_observations`, the statistics move at each minibatch.
- A recurrent network's minibatches are whole unrolls. Each starts from its actor's state.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.base import Loss, UpdateContext, Updates
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
    step_means,
)
from apex_zmq.algorithms.returns import Estimates, step_discounts, sum_backwards
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Positive
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.spaces import Spaces

_MOST_LOG_RATIO = 20.0  # the ratio is far outside the clip by then, and must not overflow


class PpoSettings(PolicyGradientSettings):
    learning_rate: Schedule = 3e-4
    max_grad_norm: Positive | None = 0.5
    unroll_length: Count = 64
    normalize_advantages: bool = True
    clip: Positive = 0.2
    """The objective gains nothing from moving an action's probability by more than this share."""
    passes: Count = 10
    """How often each batch is trained on (epochs)."""
    minibatches: Count = 4
    """Updates in each pass, each on its own part of the batch."""


class PpoBatch(NamedTuple):
    rollouts: Rollouts  # without the last row, which was only for the bootstrap
    estimates: Estimates


class Ppo(PolicyGradient[PpoSettings]):
    settings_class = PpoSettings
    flow = "synchronous"
    unused_keys = ("algorithm.max_policy_lag",)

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
        learner = {"batch_size": config.actors.count * config.actors.envs}
        return super().apply_defaults(config.with_section_defaults(learner=learner))

    def begin_batch(self, batch: Rollouts, context: UpdateContext) -> PpoBatch:
        """Computes the advantages and value targets once for all passes, without gradients."""
        s = self.settings
        value = self.network(batch.observation, batch.first, batch.state).value
        advantage = gae(value, batch, s.gamma, s.trace_lambda)
        target = value[:, :-1] + advantage
        advantage = self.scaled(advantage, batch.weight, self.network, context.group)
        return _for_shuffling(batch, Estimates(target, advantage), self.config.network.recurrent)

    def loss(self, batch: PpoBatch, context: UpdateContext) -> Loss:
        s, network, (steps, (target, advantage)) = self.settings, self.network, batch
        policy, value, _ = network(steps.observation, steps.first, steps.state)
        log_ratio = self.distribution.log_prob(policy, steps.action) - steps.log_prob
        objective, clipped = clipped_objective(log_ratio, advantage, s.clip)
        means = step_means(
            steps.weight,
            context.group,
            policy_loss=-objective,
            value_loss=((value - target) / network.return_std) ** 2 / 2,
            entropy=self.distribution.entropy(policy),
            mean_value=value.detach() / s.reward_scale,
            kl=log_ratio.detach() ** 2 / 2,  # an estimate, only for the metrics
            clipped_share=clipped,
        )
        total = means["policy_loss"] + s.value_cost * means["value_loss"]
        total = total - context.schedule["entropy_cost"] * means["entropy"]
        note_values(value, target, steps.weight)
        return Loss(total, means, moments=network.measure(steps.observation, target, steps.weight))


def gae(value: Tensor, batch: Rollouts, gamma: float, lambda_: float) -> Tensor:
    """Returns the [B, T] generalized advantages (Schulman et al., 2016) for [B, T + 1] values.

    An episode's final observation has the weight 0, so no advantage crosses into the next episode.
    """
    discount = step_discounts(batch.flags, gamma)  # 0 at a termination
    td_errors = batch.weight * (batch.reward[:, 1:] + discount * value[:, 1:] - value[:, :-1])
    return sum_backwards(td_errors, batch.weight * discount * lambda_)


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """Returns PPO's objective (Schulman et al., 2017, eq. 7), and 1 where the ratio is clipped."""
    ratio = log_ratio.clamp(max=_MOST_LOG_RATIO).exp()
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    return objective, ((ratio.detach() - 1).abs() > clip).float()


def _for_shuffling(batch: Rollouts, estimates: Estimates, is_recurrent: bool) -> PpoBatch:
    """Drops each unroll's bootstrap observation. Without an LSTM, splits unrolls into steps."""
    length = batch.weight.shape[1]
    steps = Rollouts(*(x if x is batch.state else x[:, :length] for x in batch))
    if is_recurrent:
        return PpoBatch(steps, estimates)
    steps = steps._replace(state=batch.weight.new_zeros(*batch.weight.shape, 0))
    steps = Rollouts(*(x.flatten(0, 1)[:, None] for x in steps))
    estimates = Estimates(*(x.reshape(-1, 1) for x in estimates))
    return PpoBatch(steps._replace(state=steps.state[:, 0]), estimates)
