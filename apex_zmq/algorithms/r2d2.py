"""R2D2 (Kapturowski et al., 2019): Ape-X DQN on sequences, with an LSTM and rescaled values.

    burn-in   the LSTM starts from the state that the actor stored, and runs over the first
              `burn_in` steps without a gradient, which brings that state up to date
    target    G = h(R + gamma^n h^-1(Q_target(s', argmax_a Q(s', a)))), with the n-step reward R
              h(x) = sign(x) (sqrt(|x| + 1) - 1) + 0.001 x
    loss      mean over the steps of w (h'(V) (h^-1(G) - V))^2 / 2,  V = h^-1(Q(s, a))
    priority  eta max|d| + (1 - eta) mean|d| over the sequence, with d = G - Q(s, a) and eta = 0.9

The LSTM also sees the previous action and reward.

Departures from the paper, besides those that `apex.py` lists:
- The paper's loss is d^2 / 2, which is the same for small errors but undervalues large returns.
- `replay.alpha` and `replay.beta` are 0.6 and 1 by default; the paper's are 0.9 and 0.6.
- By default a sequence has 10 steps of burn-in and 20 to train on; `r2d2/atari` has 40 and 80.
- The loss is a mean over time, not a sum. So gradients are smaller by the sequence's length, and so
  should be an `optimizer_epsilon` that is taken from the paper.
- A sequence may span an episode's end. The state is zeroed there.
- The previous reward enters the LSTM as asinh(r).
"""

import torch

from apex_zmq.algorithms.apex import Apex, ApexSettings, td_loss
from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.q_learning import Steps, masked, of_action
from apex_zmq.algorithms.returns import at_bootstrap
from apex_zmq.algorithms.sequences import Sequences, mixed_priority
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction


class R2d2Settings(ApexSettings):
    gamma: Fraction = 0.997
    n_step: Count = 5
    rescale_values: bool = True


class R2d2(Apex[R2d2Settings]):
    settings_class = R2d2Settings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        config = config.with_section_defaults(network={"recurrent": True})
        return super().apply_defaults(config)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        s, online, old, rng = self.settings, self.network, context.target, context.rng
        if not (
            isinstance(batch, Sequences) and s.double
        ):  # an ablation, which Ape-X's loss covers
            return super().loss(batch, context)
        rows, state = batch.inputs, batch.state
        start, end = s.burn_in, s.burn_in + s.sequence_length

        if start:
            with torch.no_grad():  # the burn-in
                _, state = online.unroll(*rows.between(0, start), state)
        features, state = online.unroll(*rows.between(start, end), state)

        with torch.no_grad():
            # Both networks go on for n more rows. `at_bootstrap` picks the row of each step's s'.
            later, _ = online.unroll(*rows.between(end, None), state)
            online_next = at_bootstrap(torch.cat([features, later], dim=1), batch.returns)
            # The target network burns in too: its first `start` rows are dropped.
            old_next = at_bootstrap(old.unroll(*rows, batch.state)[0][:, start:], batch.returns)
            q_old, q_next = old.head(old_next, rng), online.head(online_next, rng)
            allowed = batch.next_allowed(self.spaces.observation)
            best = masked(self.q_values(q_next), allowed).argmax(-1)
            target = self.target(batch.returns, of_action(q_old, best))  # G, rescaled by h

        q = of_action(online.head(features, rng), batch.a_t)
        total = batch.mean(batch.weight * td_loss(q, target, s))
        errors = (target - q.detach()).squeeze(-1).abs()
        priorities = mixed_priority(errors, batch.is_step, s.priority_max_share)
        note_values(q, target, batch.is_step, self.q_values)
        return Loss(total, self.statistics(batch, q), priorities, batch.moments(online))
