"""IMPALA (Espeholt et al., 2018): an actor-critic that corrects for its actors' lag by V-trace."""

from apex_zmq.algorithms.base import Loss
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
    Unrolls,
)
from apex_zmq.config.section import Fraction


class ImpalaSettings(PolicyGradientSettings):
    trace_lambda: Fraction = 1.0


class Impala(PolicyGradient[ImpalaSettings, Rollouts]):
    settings_class = ImpalaSettings

    def prepare(self, batch: Unrolls, target: None) -> Rollouts:
        return self.rollouts(batch)

    def loss(self, prepared: Rollouts) -> Loss:
        outputs = self.network(prepared.observation, prepared.first, prepared.state)
        log_prob = self.distribution.log_prob(outputs.policy[:, :-1], prepared.action)
        log_ratio = log_prob - prepared.log_prob
        target, advantage = self.estimate(prepared, outputs.value, log_ratio, self.network)
        return self.total_loss(prepared, outputs, log_prob * advantage, target)
