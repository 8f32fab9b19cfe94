"""Recurrent replay (Kapturowski et al., 2019): stored state, burn-in and mixed priorities."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.returns import NStep, at_bootstrap
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.algorithms.transitions import n_step_returns
from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import FINAL, FIRST
from apex_zmq.networks import observation_ops
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.networks.stacking import stack_from


class SequenceBatch(NamedTuple):
    """B windows: the rows that fill the first frame stack, burn-in, T trained rows, and n more."""

    weight: Tensor  # [B] importance weights
    observation: Tensor  # [B, rows, ...] unstacked, as stored
    reward: Tensor  # [B, rows] the reward that led to each row
    flags: Tensor  # [B, rows] uint8
    action: Tensor  # [B, rows]
    state: Tensor  # [B, S] the actor's, before the burn-in


class Inputs(NamedTuple):
    """Each [B, burn_in + T + n, ...]."""

    observation: Tensor  # stacked
    reward: Tensor
    first: Tensor
    action: Tensor

    def between(self, start: int, end: int | None) -> "Inputs":
        return Inputs(*(column[:, start:end] for column in self))


class Sequences(NamedTuple):
    """Has the methods of `Transitions`, over [B, T] steps."""

    weight: Tensor  # [B, 1]
    inputs: Inputs
    state: Tensor  # [B, S]
    a_t: Tensor  # [B, T]
    returns: NStep  # [B, T]
    is_step: Tensor  # [B, T] false for a final observation
    steps: Tensor  # [] their number, as the mean over the learners; [B] until `begin_batch`
    burn_in: int

    def features(self, network: QNetwork, *, with_next: bool) -> tuple[Tensor, Tensor | None]:
        """Unrolls from the stored state. No gradient passes through the burn-in."""
        start, end, state = self.burn_in, self.burn_in + self.a_t.shape[1], self.state
        if start:
            with torch.no_grad():
                state = network.unroll(*self.inputs.between(0, start), state)[1]
        features, state = network.unroll(*self.inputs.between(start, end), state)
        if not with_next:
            return features, None
        with torch.no_grad():
            later = network.unroll(*self.inputs.between(end, None), state)[0]
            return features, at_bootstrap(torch.cat([features, later], dim=1), self.returns)

    def next_features(self, network: QNetwork) -> Tensor:
        features = network.unroll(*self.inputs, self.state)[0]
        return at_bootstrap(features[:, self.burn_in :], self.returns)

    def next_allowed(self, space: ObservationSpace) -> Tensor | None:
        allowed = observation_ops.allowed(self.inputs.observation[:, self.burn_in :], space)
        return None if allowed is None else at_bootstrap(allowed, self.returns)

    def moments(self, network: QNetwork) -> Tensor | None:
        trained = self.inputs.observation.narrow(1, self.burn_in, self.a_t.shape[1])
        return network.measure_observations(trained, self.is_step)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.is_step).sum() / self.steps


def to_sequences(
    batch: SequenceBatch, stack: int, window: Window, settings: OffPolicySettings
) -> Sequences:
    t = window.before
    reward, flags, action = (x[:, stack - 1 :] for x in batch[2:5])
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
    )


def mixed_priority(errors: Tensor, is_step: Tensor | None, max_share: float) -> Tensor:
    """Returns eta max|d| + (1 - eta) mean|d| over each [..., T] sequence's steps.

    Single transitions have no `is_step`, and keep their own errors.
    """
    if is_step is None:
        return errors
    errors = errors * is_step
    return torch.lerp(errors.sum(-1) / is_step.sum(-1).clamp(min=1), errors.amax(-1), max_share)
