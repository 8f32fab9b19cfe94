"""A3C (Mnih et al., 2016): actors compute gradients, and the learner applies them as they come."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.algorithms.base import Loss
from apex_zmq.algorithms.optimizers import take_gradients
from apex_zmq.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings, Unrolls
from apex_zmq.config.schema import Config
from apex_zmq.experience.layout import Column, Layout
from apex_zmq.experience.rows import Columns

_STATISTICS = ("policy_loss", "value_loss", "entropy", "mean_value")


class Gradient(NamedTuple):
    """What one actor made of one rollout."""

    gradient: Tensor  # [1, parameters]
    statistics: Tensor  # [1, 5] the loss, then _STATISTICS
    measured: Tensor  # [1, ...] for the normalizers
    buffers: Tensor  # [1, ...] float64: the running statistics of a user's torso, afterwards


class A3c(PolicyGradient[PolicyGradientSettings, Gradient]):
    settings_class = PolicyGradientSettings
    batch_class = Gradient
    flow = "lockstep"
    unused_keys = (
        *PolicyGradient.unused_keys,
        *("replay.capacity", "actors.chunk_length", "learner.batch_size"),
        "network.subtract_background",  # its learner sees no image
    )

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        learner = {"batch_size": 1, "publish_seconds": 0}
        return super().apply_defaults(
            config.with_section_defaults(learner=learner, actors={"poll_seconds": 1})
        )

    @property
    def layout(self) -> Layout:
        """No row leaves the actor."""
        sizes = {
            "gradient": sum(parameter.numel() for parameter in self.network.parameters()),
            "statistics": 1 + len(_STATISTICS),
            "measured": sum(self.network.measured_sizes),
        }
        items = {name: Column("float32", (size,)) for name, size in sizes.items()}
        items["buffers"] = Column("float64", (sum(x.numel() for x in self._buffers),))
        items |= {"steps": Column("uint32"), "version": Column("int64")}
        return Layout(self.flow, self.window, {}, items, frame=None)

    @property
    def _buffers(self) -> list[Tensor]:
        own = self.network.torso.own
        return [] if own is None else own.running_statistics()

    def rollout_loss(self, batch: Unrolls) -> Loss:
        """The rollout is on-policy, where V-trace's advantage is GAE (Schulman et al., 2016)."""
        rollouts = self.rollouts(batch)
        outputs = self.network(rollouts.observation, rollouts.first, rollouts.state)
        log_prob = self.distribution.log_prob(outputs.policy[:, :-1], rollouts.action)
        log_ratio = torch.zeros_like(log_prob)
        target, advantage = self.estimate(rollouts, outputs.value, log_ratio, self.network)
        return self.total_loss(rollouts, outputs, log_prob * advantage, target)

    def describe_items(self, rows: Columns) -> Columns:
        """One unroll from each environment makes one item, computed in training mode."""
        own = super().describe_items(rows)
        arrays = {**rows, "state": own["state"][:, 0], "reward": rows["reward"].astype(np.float32)}
        self.network.train()
        loss = self.rollout_loss(Unrolls(*(torch.from_numpy(arrays[n]) for n in Unrolls._fields)))
        loss.total.backward()
        self.network.eval()
        gradients = take_gradients([*self.network.parameters()])
        buffers = [buffer.detach().flatten() for buffer in self._buffers]
        item = {
            "gradient": torch.cat([gradient.flatten() for gradient in gradients]),
            "statistics": [loss.total.item(), *(loss.statistics[n].item() for n in _STATISTICS)],
            "measured": loss.measured,
            "buffers": torch.cat([torch.empty(0).double(), *buffers]),
            "steps": own["steps"].sum(),
            "version": own["version"].min(),
        }
        return {name: np.asarray(value)[None, None] for name, value in item.items()}

    def prepare(self, batch: Gradient, target: None) -> Gradient:
        return batch

    def loss(self, prepared: Gradient) -> Loss:
        total, *statistics = prepared.statistics[0]
        return Loss(total, dict(zip(_STATISTICS, statistics, strict=True)))

    def backward(self, loss: Loss, prepared: Gradient) -> None:
        parameters = [*self.network.parameters()]
        parts = prepared.gradient[0].split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
        self.network.absorb(prepared.measured[0])
        # The actor's values replace ours. Adding its changes would overshoot with many actors.
        buffers = self._buffers
        parts = prepared.buffers[0].split([buffer.numel() for buffer in buffers])
        for buffer, part in zip(buffers, parts, strict=True):
            buffer.copy_(part.view(buffer.shape))
