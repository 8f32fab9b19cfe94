"""Beyond the Rainbow (Clark et al., 2024): IQN with Munchausen targets (Vieillard et al., 2020).

    policy    pi = softmax(Q / tau)
    bonus     b = scale clip(tau log pi(a|s), floor, 0)
    target    G[j] = R + b + gamma^n sum_a' pi(a'|s') (Z(s', a', j) - tau log pi(a'|s')),
              where the target network gives both pi and Z at s'
    loss      mean of w times IQN's loss between N quantiles Z(s, a) and G
    priority  |mean G - mean Z|

Its heads are noisy and dueling. The config `btr/atari` has the paper's torso and replay.

Departures from the papers:
- The bonus takes pi from the online network, whose values the loss computes anyway.
- A batch shares its quantile fractions, which are drawn one from each equal part of (0, 1).
- A squared error moves the mean, and a quantile loss the spread. `huber_loss` gives the papers'.
- Actors compute initial priorities, from IQN's target; the paper gives new steps the highest one.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.iqn import Iqn, IqnSettings, distribution_loss
from apex_zmq.algorithms.q_learning import Steps, masked, of_action
from apex_zmq.algorithms.transitions import Transitions
from apex_zmq.config.section import Count, Fraction, Positive
from apex_zmq.networks import observation_ops


class BtrSettings(IqnSettings):
    noisy: bool = True
    acting_quantiles: Count = 8
    temperature: Positive = 0.03
    """Munchausen's tau, in reward units."""
    bonus_scale: Fraction = 0.9
    """The weight of the log-policy that is added to the reward."""
    bonus_floor: Annotated[float, Field(le=0)] = -1.0
    """The least that tau log pi counts for."""


class Btr(Iqn):
    settings_class = BtrSettings
    settings: BtrSettings
    can_recur = False
    unused_keys = ("algorithm.double", "algorithm.rescale_values")

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        assert isinstance(batch, Transitions)
        s, rng, space = self.settings, context.rng, self.spaces.observation
        fractions = rng.stratified(s.quantiles)
        quantiles = self.network.head(self.network.encode(batch.s_t), fractions, rng)
        with torch.no_grad():
            q = masked(quantiles.mean(-1), observation_ops.allowed(batch.s_t, space))
            log_policy = of_action((q / s.temperature).log_softmax(-1)[..., None], batch.a_t)
            bonus = s.bonus_scale * (s.temperature * log_policy).clamp(s.bonus_floor, 0)
            later = self.target_estimate(context.target, context.target.encode(batch.s_next), rng)
            bootstrap = soft_quantiles(later, batch.next_allowed(space), s.temperature)
            target = batch.returns.of(bootstrap) + bonus
        taken = of_action(quantiles, batch.a_t)
        losses = distribution_loss(taken, fractions, target, s)
        note_values(taken, target, batch.is_step, self.q_values)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))


def soft_quantiles(quantiles: Tensor, allowed: Tensor | None, temperature: float) -> Tensor:
    """Returns the [B, N] sum_a pi(a) (Z(a) - tau log pi(a)), for [B, A, N] quantiles Z."""
    policy = (masked(quantiles.mean(-1), allowed) / temperature).softmax(-1)[..., None]
    return (policy * quantiles - temperature * policy.xlogy(policy)).sum(-2)
