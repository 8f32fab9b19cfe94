"""A prioritized batch of single steps. `sequences.py` has its recurrent twin."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.returns import NStep
from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.networks import observation_ops
from apex_zmq.networks.network import Network
from apex_zmq.networks.q_network import QNetwork


class Batch(NamedTuple):
    """B windows, as the table serves them."""

    weight: Tensor  # [B] importance weights
    observation: Tensor  # [B, rows, ...] unstacked, as stored
    reward: Tensor  # [B, rows] the reward that led to each row
    flags: Tensor  # [B, rows] uint8
    action: Tensor  # [B, rows, ...]


class Transitions(NamedTuple):
    weight: Tensor  # [B]
    s_t: Tensor  # [B, ...] stacked
    a_t: Tensor  # [B, ...]
    returns: NStep  # [B]
    s_next: Tensor  # [B, ...] the bootstrap observation

    def features(self, network: QNetwork, *, with_next: bool) -> tuple[Tensor, Tensor | None]:
        """Of each step, and without a gradient of its bootstrap observation."""
        with torch.no_grad():
            following = self.next_features(network) if with_next else None
        return network.encode(self.s_t), following

    def next_features(self, network: QNetwork) -> Tensor:
        return network.encode(self.s_next)

    def next_allowed(self, space: ObservationSpace) -> Tensor | None:
        """The actions that the bootstrap may take, where there is a mask."""
        return observation_ops.allowed(self.s_next, space)

    def measure(self, network: Network) -> Tensor | None:
        """Returns the moments of the steps' observations, for a network that normalizes them."""
        return network.measure_observations(self.s_t)

    def mean(self, values: Tensor) -> Tensor:
        return values.mean()

    def priorities(self, errors: Tensor) -> Tensor:
        return errors
