"""IMPALA (Espeholt et al., 2018): an actor-critic that corrects for its actors' lag by V-trace.

    ratio      rho[t] = min(1, pi(a[t]) / mu(a[t])), where the actor's policy is mu
    advantage  A[t] = rho[t] (r[t+1] + gamma V[t+1] - V[t] + gamma lambda A[t+1])
    target     v[t] = V[t] + A[t]
    loss       mean of -A log pi(a) + value_cost (V - v)^2 / 2 - entropy_cost entropy

With lambda = 1, A is the paper's rho (r + gamma v[t+1] - V[t]).

Departures from the paper:
- The loss is a mean over the steps, not a sum, and the optimizer is Adam by default.
- Both ratios are always cut at 1, which is the paper's setting.
"""

from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
)
from apex_zmq.algorithms.returns import v_trace
from apex_zmq.config.section import Fraction


class ImpalaSettings(PolicyGradientSettings):
    trace_lambda: Fraction = 1.0


class Impala(PolicyGradient[ImpalaSettings]):
    settings_class = ImpalaSettings

    def loss(self, batch: Rollouts, context: UpdateContext) -> Loss:
        s = self.settings
        outputs = self.network(batch.observation, batch.first, batch.state)
        log_prob = self.distribution.log_prob(outputs.policy[:, :-1], batch.action)
        log_ratio = log_prob.detach() - batch.log_prob
        target, advantage = v_trace(
            outputs.value.detach(), batch.reward, batch.flags, log_ratio, s.gamma, s.trace_lambda
        )
        advantage = self.scaled(advantage, batch.weight, self.network, context.group)
        return self.actor_critic_loss(batch, outputs, log_prob * advantage, target, context)
