"""Behavioural cloning (Pomerleau, 1988), for every kind of action.

    target  v = the lambda-return of the dataset's own actions
    loss    mean of -log pi(a|s) + value_cost (V - v)^2 / 2 - entropy_cost entropy

The network is that of the policy gradients, and the value lets one of them go on from it.

Departures from plain cloning:
- A Gaussian's deviation stays at 0.1 or more. Exact demonstrations would take it to 0, where the
  loss has no floor and nothing is explored afterwards.
- An LSTM starts each unroll from zeros, since a dataset holds no recurrent state.
"""

import math
from typing import Any

import torch

from apex_zmq.algorithms.base import Loss, UpdateContext, Updates
from apex_zmq.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings, Rollouts
from apex_zmq.algorithms.returns import v_trace
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.spaces.spaces import Spaces

_LEAST_LOG_STD = math.log(0.1)
_RECURRENT_UNROLL = 64


class BcSettings(PolicyGradientSettings):
    learning_rate: Schedule = 1e-3
    unroll_length: Count = 4
    entropy_cost: Schedule = 0.0


class Bc(PolicyGradient[BcSettings]):
    settings_class = BcSettings
    flow = "offline"
    unused_keys = ("algorithm.max_policy_lag", "algorithm.normalize_advantages")

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.updates = Updates()

    @classmethod
    def read_settings(cls, config: Config) -> BcSettings:
        settings = super().read_settings(config)
        is_recurrent = config.network.recurrent
        return settings.with_defaults(unroll_length=_RECURRENT_UNROLL) if is_recurrent else settings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        learner = {"batch_size": 16 if config.network.recurrent else 64}
        return (
            super(PolicyGradient, cls).apply_defaults(config).with_section_defaults(learner=learner)
        )

    @property
    def layout(self) -> Layout:
        return self.layout_with({"log_prob": Column("float32")}, {"priority": Column("float32")})

    def prepare(self, batch: Any) -> Rollouts:
        state = batch.reward.new_zeros(len(batch.reward), self.state_size)
        return super().prepare(batch._replace(state=state))

    def loss(self, batch: Rollouts, context: UpdateContext) -> Loss:
        s, outputs = self.settings, self.network(batch.observation, batch.first, batch.state)
        log_prob = self.distribution.log_prob(outputs.policy[:, :-1], batch.action)
        on_policy = torch.zeros_like(batch.weight)
        target, _ = v_trace(
            outputs.value.detach(), batch.reward, batch.flags, on_policy, s.gamma, s.trace_lambda
        )
        return self.actor_critic_loss(batch, outputs, log_prob, target, context)

    def update(self, batch: Rollouts, context: UpdateContext) -> Loss:
        loss = super().update(batch, context)
        if (log_std := self.network.log_std) is not None:
            with torch.no_grad():
                log_std.clamp_(min=_LEAST_LOG_STD)
        return loss
