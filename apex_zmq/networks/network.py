"""The base of every algorithm's network, which can normalize the observations."""

import torch
from torch import Tensor, nn

from apex_zmq.networks import observation_ops
from apex_zmq.networks.normalizer import Normalizer
from apex_zmq.spaces.observations import ObservationSpace

MOST_DEVIATIONS = 5.0  # of a normalized observation


class Network(nn.Module):
    """Keeps observation statistics. A subclass calls `normalize` before its torsos.

    It must read any action mask from the observation before normalizing it.
    """

    def __init__(self, space: ObservationSpace, stack: int, normalize_observations: bool) -> None:
        super().__init__()
        self.space, self.observations = space, None
        if normalize_observations:
            *sides, channels = space.as_floats().stored.shape
            self.observations = Normalizer((*sides, channels * stack))

    def normalize(self, observation: Tensor) -> Tensor:
        """Standardizes [B, ...] stacked observations, if `normalize_observations` is on."""
        if self.observations is None:
            return observation
        x = self.observations(observation_ops.as_floats(observation, self.space))
        return x.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def measure_observations(self, rows: Tensor, weight: Tensor | None = None) -> Tensor | None:
        """Returns a batch's count, mean and variance for `absorb`, or None without normalizing.

        `rows` are [B, ...] stacked observations, or [B, T, ...] with a [B, T] `weight` of 0 and 1.
        """
        if self.observations is None:
            return None
        weight = torch.ones(len(rows), device=rows.device) if weight is None else weight.float()
        return self.observations.measure(observation_ops.as_floats(rows, self.space), weight)

    def absorb(self, measured: Tensor) -> None:
        """Adds one batch's moments to the running mean and variance."""
        if self.observations is not None:
            self.observations.absorb(measured)
