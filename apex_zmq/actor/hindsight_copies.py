"""Gathers an actor's rows into whole episodes, and has hindsight make copies of those."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.schema import Config
from apex_zmq.envs.goals import GoalTask
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.experience.episodes import join
from apex_zmq.experience.hindsight import Hindsight
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import FINAL, TRUNCATED, Columns
from apex_zmq.seeds import Stream, generator

_MOST_ROWS = 1_000  # a longer episode is relabelled in parts
_MOST_BYTES = 32 << 20  # of one block, before its frames are compressed


class HindsightCopies:
    def __init__(self, config: Config, envs: Environments, layout: Layout, actor: int) -> None:
        self.ready: deque[Columns] = deque()  # blocks of [E, T, ...] rows, for the actor to send
        self._envs, self._layout, self._share = envs, layout, config.replay.hindsight
        self._rng = generator(config.seed, Stream.HINDSIGHT, 1 + actor)
        self._goals: GoalTask | None = None
        self._source: tuple[EnvSettings, Any] | None = None  # of the goals' functions
        self._under_way: dict[int, list[Columns]] = defaultdict(list)  # each slot's episode

    def add(self, block: Columns) -> None:
        """Takes the [E, T, ...] rows of a chunk, with the `slot` that each came from."""
        window, episodes = self._layout.window, []
        end = window.before + window.items_in(block["flags"].shape[1]) * window.stride
        for segment, slot in enumerate(block["slot"][:, window.before].tolist()):
            new = {name: column[segment, window.before : end] for name, column in block.items()}
            episodes += self._extend(self._under_way[slot], new)
        if episodes and (copies := self._relabeller().copies(episodes)):
            count, length = copies["flags"].shape
            most = max(1, _MOST_BYTES // (length * self._layout.expanded_row_bytes))
            for start in range(0, count, most):
                self.ready.append({name: x[start : start + most] for name, x in copies.items()})

    def _relabeller(self) -> Hindsight:
        """Follows the actor's first environment, since a curriculum may change its reward."""
        settings, env = source = self._envs.settings, self._envs.first
        if self._goals is None:
            self._goals = GoalTask(settings, self._envs.spaces, env)
            self._hindsight = Hindsight(self._goals, self._layout.window, self._share, self._rng)
        elif source != self._source:
            self._goals.use(settings, env)
        self._source = source
        return self._hindsight

    def _extend(self, pieces: list[Columns], new: Columns) -> list[Columns]:
        """Adds rows to a slot's episode, and returns the episodes that they end."""
        ended, start = [], 0
        for end in (np.flatnonzero(new["flags"] & FINAL) + 1).tolist():
            ended.append(join([*pieces, {name: x[start:end] for name, x in new.items()}]))
            pieces.clear()
            start = end
        pieces.append({name: x[start:].copy() for name, x in new.items()})
        if sum(len(piece["flags"]) for piece in pieces) >= _MOST_ROWS:
            ended.append(join(pieces))
            ended[-1]["flags"][-1] |= TRUNCATED
            pieces.clear()
        return ended
