"""Describes action spaces as plain data, and decodes a network's actions for an environment."""

from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column

_NO_BOUND = 1e30  # environments also write "unbounded" as the largest float


class DiscreteActions(BaseModel, frozen=True):
    """Discrete actions are stored as indices from 0."""

    kind: Literal["Discrete", "MultiDiscrete"]
    shape: tuple[int, ...]  # as the environment takes it
    counts: tuple[int, ...]  # choices in each part, flattened
    starts: tuple[int, ...]
    dtype: str

    @property
    def stored(self) -> Column:
        return Column("int32", () if self.kind == "Discrete" else (len(self.counts),))

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Turns [E, *stored.shape] stored actions into the environment's [E, *shape]."""
        return (actions + self.starts).astype(self.dtype).reshape(len(actions), *self.shape)


class BoxActions(BaseModel, frozen=True):
    """Continuous actions are stored so that -1 and 1 are the bounds.

    Unbounded ones are not scaled.
    """

    kind: Literal["Box"] = "Box"
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]  # flattened; None for no bound
    high: tuple[float | None, ...]

    @property
    def stored(self) -> Column:
        return Column("float32", (len(self.low),))

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Turns [E, *stored.shape] stored actions into the environment's [E, *shape], within the
        bounds.
        """
        middle, reach, low, high = self.scaling
        scaled = (middle + reach * actions).clip(low, high)
        return scaled.astype(self.dtype).reshape(len(actions), *self.shape)

    @property
    def scaling(self) -> np.ndarray:
        """Returns [4, D]: the action for a stored 0, its distance from that for 1, and the two
        bounds.
        """
        low, high = np.array(self._bounds)
        bounded = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(bounded, low, -1) / 2, np.where(bounded, high, 1) / 2
        return np.stack([start + end, end - start, low, high])

    @property
    def stored_bounds(self) -> np.ndarray:
        """Returns [2, D]: the lowest and the highest stored action, which may be infinite."""
        bounds = np.array(self._bounds)
        return np.where(np.isfinite(bounds).all(axis=0), [[-1], [1]], bounds)

    @cached_property
    def _bounds(self) -> list[list[float]]:
        return [
            [missing if bound is None else bound for bound in bounds]
            for bounds, missing in ((self.low, -np.inf), (self.high, np.inf))
        ]


ActionSpace = DiscreteActions | BoxActions


def describe_actions(env_id: str, space: gym.Space[Any]) -> ActionSpace:
    if isinstance(space, gym.spaces.Discrete):
        count, start = int(space.n), int(space.start)
        return DiscreteActions(
            kind="Discrete", shape=(), counts=(count,), starts=(start,), dtype=str(space.dtype)
        )
    if isinstance(space, gym.spaces.MultiBinary):
        space = gym.spaces.MultiDiscrete(np.full(space.shape, 2), np.int8)
    if isinstance(space, gym.spaces.MultiDiscrete):
        counts, starts = tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
        return DiscreteActions(
            kind="MultiDiscrete",
            shape=space.shape,
            counts=counts,
            starts=starts,
            dtype=str(space.dtype),
        )
    if isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (
            tuple(
                float(bound) if abs(float(bound)) < _NO_BOUND else None for bound in bounds.ravel()
            )
            for bounds in (space.low, space.high)
        )
        return BoxActions(shape=space.shape, dtype=str(space.dtype), low=low, high=high)
    raise ConfigError(
        f"env.id: {env_id} has the action space {space}; it must be Discrete, MultiDiscrete, "
        "MultiBinary or a Box of floats"
    )
