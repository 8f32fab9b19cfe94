"""Encodes observations for a trained policy, which does not need the critic's parts of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from apex_zmq.spaces.observations import Composite, ObservationSpace, indices_without


class PolicyEncoder:
    """Makes the stored rows that a network takes, with zeros for the parts `critic_only`."""

    def __init__(self, space: ObservationSpace, critic_only: Sequence[str]) -> None:
        self._whole = self._seen = space
        self._columns: np.ndarray | None = None
        self._is_bare = False  # the package itself has put the observation beside another part
        if critic_only and isinstance(space, Composite):
            seen = indices_without(space, critic_only)
            self._seen = Composite(parts=tuple(space.parts[i] for i in seen), dtype=space.dtype)
            self._columns = np.r_[tuple(space.spans[index] for index in seen)]
            self._is_bare = [part.name for part in self._seen.parts] == ["observation"]

    def encode(self, observations: Any) -> np.ndarray:
        """Takes a list, or a batch as a `VectorEnv` gives it. Raises ValueError for a bad one."""
        space = self._seen
        if not isinstance(observations, list):
            return self._filled(space.encode(self._named(observations)))
        if not observations:
            raise ValueError("an empty batch")
        copies = [space.copy_one(self._named(each)) for each in observations]
        return self._filled(space.encode_copies(copies))

    def _named(self, observation: Any) -> Any:
        is_bare = self._is_bare and not isinstance(observation, Mapping)
        return {"observation": observation} if is_bare else observation

    def _filled(self, seen: np.ndarray) -> np.ndarray:
        if self._columns is None:
            return seen
        rows = np.zeros((len(seen), *self._whole.stored.shape), seen.dtype)
        rows[:, self._columns] = seen
        return rows
