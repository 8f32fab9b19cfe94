"""Turns the stored steps of a prioritized batch into sequences, for a recurrent Q-network.

`r2d2.py` explains the stored state, the burn-in and the priority of a sequence.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.base import StoredBatch
from apex_zmq.algorithms.returns import NStep, at_bootstrap
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.algorithms.transitions import Features, n_step_returns
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import FINAL, FIRST
from apex_zmq.nests import map_leaves
from apex_zmq.networks import observation_ops
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.networks.stacking import stack_from
from apex_zmq.spaces.observations import ObservationSpace


class Inputs(NamedTuple):
    """What the network unrolls over: the burn-in, T trained steps, and n more to bootstrap from."""

    observation: Tensor  # [B, rows, ...] stacked
    reward: Tensor  # [B, rows]
    first: Tensor  # [B, rows] true where an episode starts
    action: Tensor  # [B, rows]

    def between(self, start: int, end: int | None) -> "Inputs":
        return Inputs(*(column[:, start:end] for column in self))


class Sequences(NamedTuple):
    """B sequences of T steps. They have the methods of `Transitions`, so one loss serves both."""

    weight: Tensor  # [B, 1] importance weights
    inputs: Inputs
    state: Tensor  # [B, S] the actor's recurrent state, before the burn-in
    a_t: Tensor  # [B, T]
    returns: NStep  # [B, T]
    is_step: Tensor  # [B, T] false for an episode's final observation, which is not trained on
    steps: Tensor  # [B] in each sequence; `begin_batch` makes it the learners' mean total
    burn_in: int
    max_share: float  # of the largest error in a priority

    def features(self, online: QNetwork, target: QNetwork, *, double: bool) -> Features:
        """Unrolls both networks from the stored state. No gradient passes through the burn-in."""
        rows, state = self.inputs, self.state
        start, end = self.burn_in, self.burn_in + self.a_t.shape[1]
        with torch.no_grad():
            target_next = at_bootstrap(target.unroll(*rows, state)[0][:, start:], self.returns)
            state = online.unroll(*rows.between(0, start), state)[1] if start else state
        trained, state = online.unroll(*rows.between(start, end), state)
        if not double:
            return Features(trained, target_next[:0], target_next)
        with torch.no_grad():
            later = online.unroll(*rows.between(end, None), state)[0]
            online_next = at_bootstrap(torch.cat([trained, later], dim=1), self.returns)
        return Features(trained, online_next, target_next)

    def last(self, count: int) -> "Sequences":
        kept = map_leaves(lambda x: x[-count:] if x.ndim else x, self, Tensor)
        return kept._replace(steps=kept.is_step.sum())

    def encode(self, online: QNetwork) -> Tensor:
        rows, start, state = self.inputs, self.burn_in, self.state
        with torch.no_grad():
            state = online.unroll(*rows.between(0, start), state)[1] if start else state
        return online.unroll(*rows.between(start, start + self.a_t.shape[1]), state)[0]

    def allowed(self, space: ObservationSpace) -> Tensor | None:
        trained = self.inputs.observation.narrow(1, self.burn_in, self.a_t.shape[1])
        return observation_ops.allowed(trained, space)

    def next_allowed(self, space: ObservationSpace) -> Tensor | None:
        allowed = observation_ops.allowed(self.inputs.observation[:, self.burn_in :], space)
        return None if allowed is None else at_bootstrap(allowed, self.returns)

    def moments(self, network: QNetwork) -> Tensor | None:
        trained = self.inputs.observation.narrow(1, self.burn_in, self.a_t.shape[1])
        return network.measure_observations(trained, self.is_step)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.is_step).sum() / self.steps

    def priorities(self, errors: Tensor) -> Tensor:
        return mixed_priority(errors, self.is_step, self.max_share)


def to_sequences(
    batch: StoredBatch, stack: int, window: Window, settings: OffPolicySettings, max_share: float
) -> Sequences:
    t = window.before
    reward, flags, action = (x[:, stack - 1 :] for x in (batch.reward, batch.flags, batch.action))
    observation = stack_from(batch.observation, batch.flags, stack)
    trained = slice(t, t + window.trained)
    is_step = (batch.flags[:, trained] & FINAL) == 0
    return Sequences(
        batch.weight[:, None],
        Inputs(observation, reward, (flags & FIRST) != 0, action),
        batch.state,
        batch.action[:, trained],
        n_step_returns(batch.reward[:, t:], batch.flags[:, t:], settings),
        is_step,
        is_step.sum(1).float(),
        burn_in=t - (stack - 1),
        max_share=max_share,
    )


def mixed_priority(errors: Tensor, is_step: Tensor, eta: float) -> Tensor:
    """Returns eta max(errors) + (1 - eta) mean(errors), over the steps of [..., T] sequences."""
    errors = errors * is_step
    return torch.lerp(errors.sum(-1) / is_step.sum(-1).clamp(min=1), errors.amax(-1), eta)
