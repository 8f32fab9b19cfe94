"""Rainbow (Hessel et al., 2018): categorical values (Bellemare et al., 2017) and noisy layers.

    target    m = the target network's distribution at (s', argmax_a Q(s', a)), with its atoms z
              moved to R + gamma^n z, and projected back onto z
    loss      mean of w times the cross-entropy, -sum_i m[i] log p[i](s, a)
    priority  KL(m || p(s, a))

Departures from the paper:
- The importance exponent `replay.beta` is 1 throughout; the paper anneals it from 0.4.
- Actors compute initial priorities, as in Ape-X; the paper gives new transitions the highest one.
"""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from apex_zmq.algorithms.base import Loss, UpdateContext
from apex_zmq.algorithms.diagnosis import is_watching, note_values
from apex_zmq.algorithms.q_learning import QLearning, QSettings, Steps, double_q, of_action
from apex_zmq.algorithms.returns import NStep, project
from apex_zmq.algorithms.settings import FIXED
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.q_network import QNetwork


class RainbowSettings(QSettings):
    noisy: bool = True
    atoms: Annotated[int, Field(ge=2), FIXED] = 51
    """Evenly spaced returns, from `min_value` to `max_value`, that each get a probability."""
    min_value: Annotated[float, FIXED] = -10.0
    """The lowest atom, as a discounted return (v_min)."""
    max_value: Annotated[float, FIXED] = 10.0
    """The highest atom (v_max)."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min_value >= self.max_value:
            raise ValueError(
                f"algorithm.min_value ({self.min_value:g}) is not below algorithm.max_value "
                f"({self.max_value:g})"
            )
        return self


class Rainbow(QLearning[RainbowSettings]):
    """The head gives each atom's log-probability, and a target holds probabilities."""

    settings_class = RainbowSettings

    def make_head(self, features: int) -> nn.Module:
        return self.action_head(features, self.settings.atoms)

    @property
    def head_floats(self) -> int:
        return 10 * self.actions * self.settings.atoms

    def estimate(self, network: QNetwork, features: Tensor, rng: Noise | None) -> Tensor:
        return network.head(features, rng).log_softmax(-1)

    def q_values(self, estimates: Tensor) -> Tensor:
        return (estimates.exp() * self._atoms(estimates)).sum(-1)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        moved, settings = returns.of(self._atoms(bootstrap)), self.settings
        return project(moved, bootstrap.exp(), settings.min_value, settings.max_value)

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        """Returns the KL divergence from the target, clamped since rounding can take it below 0."""
        return (target.xlogy(target) - target * taken).sum(-1).clamp(min=0)

    def loss(self, batch: Steps, context: UpdateContext) -> Loss:
        forward = self.forward(batch, context)
        target = self.target(batch.returns, double_q(forward))
        logits = of_action(self.network.head(forward.features, context.rng), batch.a_t)
        taken = logits.log_softmax(-1)
        losses = -(target * taken).sum(-1)
        if is_watching():
            note_values(taken, target.log(), batch.is_step, self.q_values)
        return self.weighted_loss(batch, losses, taken, self.errors(taken.detach(), target))

    def _atoms(self, like: Tensor) -> Tensor:
        s = self.settings
        return torch.linspace(s.min_value, s.max_value, s.atoms, device=like.device)
