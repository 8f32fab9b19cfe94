"""A3C (Mnih et al., 2016): actors compute gradients, and the learner applies them as they come.

    advantage  A by GAE (Schulman et al., 2016), and value target v = V + A
    loss       mean of -A log pi(a) + value_cost (V - v)^2 / 2 - entropy_cost entropy

Departures from the paper:
- The advantage is GAE. `trace_lambda: 1` gives the paper's n-step one.
- A gradient is the mean over one unroll from each of an actor's environments.
- One learner applies the gradients in turn, with Adam by default. The paper's threads write to
  shared weights without a lock.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.algorithms.base import Loss, StoredBatch, UpdateContext
from apex_zmq.algorithms.policy_gradient import (
    PolicyGradient,
    PolicyGradientSettings,
    Rollouts,
)
from apex_zmq.algorithms.ppo import gae
from apex_zmq.capture import opaque
from apex_zmq.capture.captured import Captured
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.own_torso import OwnTorso
from apex_zmq.spaces.spaces import Spaces

_STATISTICS = ("policy_loss", "value_loss", "entropy", "mean_value")


class Gradient(NamedTuple):
    """What an actor sends instead of experience: a gradient over one unroll per environment."""

    gradient: Tensor  # [1, parameters]
    statistics: Tensor  # [1, 5] the loss, then _STATISTICS
    measured: Tensor  # [1, ...] for the normalizers
    buffers: Tensor  # [1, ...] float64: the running statistics of a user's torso, afterwards


class A3c(PolicyGradient[PolicyGradientSettings]):
    batch_class = Gradient
    flow = "lockstep"
    trains_on_actors = True

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self._captured: Captured | None = None

    @property
    def batch_unrolls(self) -> int:
        return self.config.actors.envs

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        network = config.network
        if not network.is_own and network.torso_kwargs.get("subtract_background"):
            raise ConfigError(
                "network.torso_kwargs.subtract_background: a3c does not use it, since its learner "
                "sees no image; remove it from the config"
            )
        return super().apply_defaults(config.with_section_defaults(learner={"batch_size": 1}))

    @property
    def layout(self) -> Layout:
        """Declares what actors send: a gradient and its statistics, and no experience."""
        sizes = {
            "gradient": sum(parameter.numel() for parameter in self._trained),
            "statistics": 1 + len(_STATISTICS),
        }
        items = {name: Column("float32", (size,)) for name, size in sizes.items()}
        items["measured"] = Column("float64", (sum(self.network.measured_sizes),))
        items["buffers"] = Column("float64", (sum(x.numel() for x in self._buffers),))
        items |= {"steps": Column("uint32"), "version": Column("int64")}
        return Layout(self.flow, self.window, {}, items, frame=None)

    @property
    def _trained(self) -> list[Tensor]:
        return [parameter for parameter in self.network.parameters() if parameter.requires_grad]

    @property
    def _buffers(self) -> list[Tensor]:
        torsos = (module for module in self.network.modules() if isinstance(module, OwnTorso))
        return [buffer for torso in torsos for buffer in torso.running_statistics()]

    def loss(self, batch: Rollouts, context: UpdateContext) -> Loss:
        s = self.settings
        outputs = self.network(batch.observation, batch.first, batch.state)
        log_prob = self.distribution.log_prob(outputs.policy[:, :-1], batch.action)
        value = outputs.value.detach()
        advantage = gae(value, batch, s.gamma, s.trace_lambda)
        target = value[:, :-1] + advantage
        advantage = self.scaled(advantage, batch.weight, self.network, context.group)
        return self.actor_critic_loss(batch, outputs, log_prob * advantage, target, context)

    def gradient(self, unrolls: StoredBatch, context: UpdateContext) -> Gradient:
        loss = self.loss(super().prepare(unrolls), context)
        gradients = opaque.gradients(loss.total, self._trained)
        buffers = [buffer.flatten().double() for buffer in self._buffers]
        assert loss.moments is not None
        return Gradient(
            torch.cat([gradient.flatten() for gradient in gradients]),
            torch.stack([loss.total, *(loss.statistics[name] for name in _STATISTICS)]).detach(),
            loss.moments,
            torch.cat([loss.moments.new_empty(0), *buffers]),
        )

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        """Computes the gradient over one unroll from each environment, for the actor to send."""
        own, device = super().describe_items(rows, context), context.rng.device
        arrays = {**rows, "state": own["state"][:, 0], "reward": rows["reward"].astype(np.float32)}
        names = (name for name in StoredBatch._fields if name in arrays)
        unrolls = StoredBatch(**{name: torch.from_numpy(arrays[name]).to(device) for name in names})
        if self._captured is None:
            # A user's buffers are a part of the gradient, and may be replaced at any call.
            is_safe = not self._buffers or bool(self.config.learner.capture)
            self._captured = self.captured(self.gradient, "the gradient", device, allowed=is_safe)
        self.network.train()
        gradient = self._captured(unrolls, context)
        self.network.eval()
        item = {name: value.cpu().numpy().copy() for name, value in gradient._asdict().items()}
        item |= {"steps": own["steps"].sum(), "version": own["version"].min()}
        return {name: np.asarray(value)[None, None] for name, value in item.items()}

    def prepare(self, batch: Gradient) -> Gradient:
        return batch

    def update(self, batch: Gradient, context: UpdateContext) -> Loss:
        self.network.absorb(batch.measured[0])
        # The actor's values replace ours. Adding its changes would overshoot with many actors.
        buffers = self._buffers
        parts = batch.buffers[0].split([buffer.numel() for buffer in buffers]) if buffers else ()
        for buffer, part in zip(buffers, parts, strict=True):
            buffer.copy_(part.view(buffer.shape))
        optimizer = context.optimizers[""]
        optimizer.step(optimizer.unflatten(batch.gradient[0]), context.schedule["learning_rate"])
        total, *statistics = batch.statistics[0]
        return Loss(total, dict(zip(_STATISTICS, statistics, strict=True)))
