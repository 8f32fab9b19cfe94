"""The base of every algorithm's network, which can normalize the observations."""

import torch
from torch import Tensor, nn

from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.networks import observation_ops
from apex_zmq.networks.normalizer import Normalizer

_MOST_DEVIATIONS = 5.0  # of a normalized observation


class Network(nn.Module):
    """A subclass gives its torsos what `normalize` returns.

    Action masks are read from the observation as it was stored.
    """

    def __init__(self, space: ObservationSpace, stack: int, normalize_observations: bool) -> None:
        super().__init__()
        self.space, self.observations = space, None
        if normalize_observations:
            *sides, channels = space.as_floats().stored.shape
            self.observations = Normalizer((*sides, channels * stack))

    def normalize(self, observation: Tensor) -> Tensor:
        """Scales [B, ...] stacked observations, or returns them as they are without the option."""
        if self.observations is None:
            return observation
        x = self.observations(observation_ops.as_floats(observation, self.space))
        return x.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def measure_observations(self, rows: Tensor, weight: Tensor | None = None) -> Tensor | None:
        """Returns what `absorb` takes, or None without the option.

        `rows` are [B, ...] stacked observations, or [B, T, ...] with a [B, T] `weight` of 0 and 1.
        """
        if self.observations is None:
            return None
        weight = torch.ones(len(rows), device=rows.device) if weight is None else weight.float()
        return self.observations.measure(observation_ops.as_floats(rows, self.space), weight)

    def absorb(self, measured: Tensor) -> None:
        """Adds what was measured of one batch to the running statistics."""
        if self.observations is not None:
            self.observations.absorb(measured)
