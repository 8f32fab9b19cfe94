"""R2D2 (Kapturowski et al., 2019): Ape-X DQN on sequences, with an LSTM and rescaled values.

A sequence starts from the state that its actor stored. A burn-in brings that state up to date
without a gradient (`Sequences.features`). The LSTM also sees the previous action and reward.

    target    G = h(R + gamma^n h^-1(Q_target(s', argmax_a Q(s', a))))
              h(x) = sign(x) (sqrt(|x| + 1) - 1) + 0.001 x
    loss      mean over the steps of w huber(d),  d = G - Q(s, a)
    priority  eta max|d| + (1 - eta) mean|d| over the sequence, with eta = 0.9 (`mixed_priority`)

Departures from the paper:
- The loss is Huber's, where the paper's is squared.
- It is a mean over time, not a sum. So gradients are smaller by the sequence's length, and so
  should be an `optimizer_epsilon` that is taken from the paper.
- A sequence may span an episode's end. The state is zeroed there.
- The previous reward enters the LSTM as asinh(r).
"""

from torch import Tensor, nn

from apex_zmq.algorithms.apex import ApexSettings, mean_return, td_error, td_target
from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.q_learning import QLearning, Steps, double_q, of_action
from apex_zmq.algorithms.returns import NStep
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction


class R2d2Settings(ApexSettings):
    gamma: Fraction = 0.997
    n_step: Count = 5
    rescale_values: bool = True


class R2d2(QLearning[R2d2Settings]):
    settings_class = R2d2Settings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        replay = {"alpha": 0.9, "beta": 0.6}
        config = config.with_section_defaults(network={"recurrent": True}, replay=replay)
        return super().apply_defaults(config)

    def make_head(self, features: int) -> nn.Module:
        return self.action_head(features, 1)

    def q_values(self, estimates: Tensor) -> Tensor:
        return mean_return(estimates, self.settings)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        return td_target(returns, bootstrap, self.settings)

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return td_error(taken, target)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        forward = self.forward(batch, context)
        target = self.target(batch.returns, double_q(forward))
        taken = of_action(self.estimate(self.network, forward.features, context.rng), batch.a_t)
        losses = nn.functional.huber_loss(taken, target, reduction="none").squeeze(-1)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))
