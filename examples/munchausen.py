"""Munchausen DQN (Vieillard et al., 2020), as an algorithm of your own.

    apex-zmq train apex/cartpole --set algorithm.name=munchausen:Munchausen

With pi = softmax(Q_target / tau), the target is

    R + scale clip(tau log pi(a|s), floor, 0) + gamma^n tau logsumexp(Q_target(s') / tau)

Actors take their initial priorities from Ape-X's target, which lacks the bonus.
"""

import torch

from apex_zmq.algorithms import Apex, ApexSettings, masked, of_action


class MunchausenSettings(ApexSettings):
    double: bool = False
    tau: float = 0.03
    """The temperature of the softmax policy."""
    bonus_scale: float = 0.9
    """The weight of the log-policy that is added to the reward."""
    bonus_floor: float = -1.0
    """The least that tau log pi counts for."""


class Munchausen(Apex):
    settings_class = MunchausenSettings
    can_recur = False

    def loss(self, batch, context):
        s, target_network = self.settings, context.target
        forward = self.forward(batch, context)
        with torch.no_grad():
            now = self.estimate(target_network, target_network.encode(batch.s_t), context.rng)
            log_policy = (self.q_values(now) / s.tau).log_softmax(-1)
            bonus = (s.tau * of_action(log_policy[..., None], batch.a_t)).clamp(s.bonus_floor, 0)
            q_next = masked(self.q_values(forward.target_next), forward.allowed_next)
            soft_value = s.tau * (q_next / s.tau).logsumexp(-1, keepdim=True)
            target = batch.returns.of(soft_value) + s.bonus_scale * bonus
        losses, taken = self.losses(forward.features, batch.a_t, target)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))
