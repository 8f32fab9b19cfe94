"""Recurrent replay (Kapturowski et al., 2019): stored state, burn-in and mixed priorities."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.returns import NStep, at_bootstrap
from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.networks import observation_ops
from apex_zmq.networks.q_network import QNetwork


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
    steps: Tensor  # their number, as the mean over a team's batches
    burn_in: int
    max_share: float

    def features(self, network: QNetwork, *, with_next: bool) -> tuple[Tensor, Tensor | None]:
        """The burn-in only brings the stored state up to date: no gradient passes through it."""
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

    def measure(self, network: QNetwork) -> Tensor | None:
        trained = self.inputs.observation.narrow(1, self.burn_in, self.a_t.shape[1])
        return network.measure_observations(trained, self.is_step)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.is_step).sum() / self.steps

    def priorities(self, errors: Tensor) -> Tensor:
        return mixed_priority(errors, self.is_step, self.max_share)


def mixed_priority(errors: Tensor, is_step: Tensor, max_share: float) -> Tensor:
    """max_share * max + (1 - max_share) * mean, over each sequence's steps. [..., T] -> [...]."""
    errors = errors * is_step
    return torch.lerp(errors.sum(-1) / is_step.sum(-1).clamp(min=1), errors.amax(-1), max_share)
