"""Notices an observation that never changes, as from a sensor that is not connected."""

import numpy as np

from apex_zmq.envs.games.games import AGENT_ID
from apex_zmq.experience.rows import FINAL, FIRST, Step
from apex_zmq.spaces.observations import Composite, ObservationSpace

WHOLE, WITHIN_EPISODES = "observation", "observation within an episode"


class UnchangedObservations:
    """Tracks which parts of the observation have never changed.

    It costs nothing once every part has changed, which is usually at the first step.
    """

    def __init__(self, space: ObservationSpace, slots: int) -> None:
        self._spans = {WHOLE: slice(None)}
        if isinstance(space, Composite):
            self._spans = {
                part.title: span
                for index, (part, span) in enumerate(zip(space.parts, space.spans, strict=True))
                if index != space.mask and part.name != AGENT_ID
            }
        self._constant = [*self._spans]
        self._first: np.ndarray | None = None
        # Each slot's latest row, until one has changed within its episode.
        self._latest: np.ndarray | None = np.zeros((slots, *space.stored.shape), space.stored.dtype)
        self._has_long_episodes = False

    @property
    def names(self) -> list[str]:
        """Returns the names of what has never changed: the whole observation first, then parts."""
        is_whole = self._spans and len(self._constant) == len(self._spans)
        is_frozen = self._spans and self._has_long_episodes and self._latest is not None
        names = [WHOLE] if is_whole else []
        names += [WITHIN_EPISODES] if is_frozen else []
        return [*dict.fromkeys(names + self._constant)]

    def add(self, step: Step) -> None:
        rows = step.observation
        if self._constant and len(rows):
            first = self._first = rows[:1].copy() if self._first is None else self._first
            self._constant = [name for name in self._constant if self._agree(name, rows, first)]
        if self._latest is not None:
            is_inner = (step.flags & (FIRST | FINAL)) == 0
            self._has_long_episodes |= bool(is_inner.any())
            before = self._latest[step.envs[is_inner]]
            self._latest[step.envs] = rows
            if not all(self._agree(name, rows[is_inner], before) for name in self._spans):
                self._latest = None

    def _agree(self, name: str, rows: np.ndarray, others: np.ndarray) -> bool:
        return bool((rows[:, self._spans[name]] == others[:, self._spans[name]]).all())
