"""Hindsight experience replay (Andrychowicz et al., 2017), with goals from an episode's future.

A copy is a few consecutive transitions with all the rows that they need, and one new goal for all
those rows. So frame stacks and n-step returns are as right in a copy as in a real episode.

Most copies whose goal is reached already are left out (Manela and Biess, 2021). Where the policy
seldom moves the achieved goal, as that of an object to push, they would be nearly all that there
is.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from apex_zmq.experience.episodes import join
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import FIRST, TERMINATED, TRUNCATED, Columns, is_step

_STEPS_PER_GOAL = 4  # fewer would repeat more rows at the edges, and more would vary the goals less
_IDLE_SHARE = 0.05  # that is kept of those whose goal is reached already
_MOST_DRAWS = 8  # for some episodes, in case few of their copies have steps


class Goals(Protocol):
    """What hindsight needs to know of a task. Its methods take [N, ...] stored observations."""

    def replace(self, observation: np.ndarray, achiever: np.ndarray) -> None:
        """Makes each desired goal the one that its row of `achiever` has achieved."""

    def rewards(self, observation: np.ndarray) -> np.ndarray: ...

    def is_at_goal(self, observation: np.ndarray, reward: np.ndarray) -> np.ndarray: ...

    def terminates(self, observation: np.ndarray, reward: np.ndarray) -> np.ndarray:
        """Returns whether reaching each observation ends an episode because of its goal."""

    def watch(self, rows: Columns) -> None:
        """Is shown real steps, to learn from."""


class Hindsight:
    """Makes so many copies of steps that they are the given `share` of all that is stored."""

    def __init__(
        self, goals: Goals, window: Window, share: float, rng: np.random.Generator
    ) -> None:
        self.goals = goals
        self._window, self._rng = window, rng
        self._copies_per_step = share / (1 - share)
        self._items = -(-_STEPS_PER_GOAL // window.stride)
        self._owed = 0.0  # steps

    def copies(self, episodes: Sequence[Columns]) -> Columns | None:
        """Returns [E, T, ...] segments with new goals, from whole episodes of [T, ...] rows."""
        rows, lengths = join(episodes), np.array([len(each["flags"]) for each in episodes])
        self.goals.watch(rows)
        ends = lengths.cumsum()
        first, last = (ends - lengths).repeat(lengths), (ends - 1).repeat(lengths)
        rows["flags"] = self._without_goal_ends(rows)
        steps, blocks = np.flatnonzero(is_step(rows["flags"])), list[Columns]()
        self._owed = min(self._owed, 0) + self._copies_per_step * len(steps)
        while self._owed > 0 and len(steps) and len(blocks) < _MOST_DRAWS:
            count = int(1.5 * self._owed / (self._items * self._window.stride)) + 1
            chosen, achievers = self._draw(rows, steps, last, count << len(blocks))
            block = self._relabelled(rows, chosen[:count], achievers[:count], first, last)
            made = self._window.item_steps(block["flags"]).sum(1)
            is_kept = (made > 0) & (made.cumsum() - made < self._owed)
            self._owed -= made[is_kept].sum()
            blocks.append({name: column[is_kept] for name, column in block.items()})
        return join(blocks) if sum(len(block["flags"]) for block in blocks) else None

    def _without_goal_ends(self, rows: Columns) -> np.ndarray:
        """Returns the flags, with a truncation wherever the old goal ended an episode."""
        flags = rows["flags"].copy()
        if len(ends := np.flatnonzero(flags & TERMINATED)):
            ends = ends[self.goals.terminates(rows["observation"][ends], rows["reward"][ends])]
            flags[ends] ^= TERMINATED
            flags[ends] |= TRUNCATED
        return flags

    def _draw(
        self, rows: Columns, steps: np.ndarray, last: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns up to so many steps, and for each a later row whose achieved goal it gets."""
        chosen = self._rng.choice(steps, count)
        achievers = self._rng.integers(chosen, last[chosen]) + 1
        observation = rows["observation"][chosen]
        self.goals.replace(observation, rows["observation"][achievers])
        is_idle = self.goals.is_at_goal(observation, self.goals.rewards(observation))
        is_kept = ~is_idle | (self._rng.random(count) < _IDLE_SHARE)
        is_kept[0] = True
        return chosen[is_kept], achievers[is_kept]

    def _relabelled(
        self,
        rows: Columns,
        steps: np.ndarray,
        achievers: np.ndarray,
        first: np.ndarray,
        last: np.ndarray,
    ) -> Columns:
        """Returns a segment around each of these steps, with the goal of its row of `achievers`."""
        window, first, last = self._window, first[steps, None], last[steps, None]
        lead = self._rng.integers(self._items * window.stride, size=(len(steps), 1))
        start = np.maximum(steps[:, None] - lead, first)
        places = (start - window.before + np.arange(window.rows_for(self._items))).clip(first, last)
        block = {name: column[places] for name, column in rows.items()}

        observation = block["observation"].reshape(places.size, -1)
        self.goals.replace(observation, rows["observation"][achievers.repeat(places.shape[1])])
        reward, has_stepped = self.goals.rewards(observation), block["flags"] & FIRST == 0
        block["reward"] = reward.reshape(places.shape) * has_stepped
        is_end = self.goals.terminates(observation, reward).reshape(places.shape) & has_stepped
        is_end[:, : window.before] = False  # these rows are only context
        block["flags"][is_end.cumsum(1) > 0] |= TERMINATED
        return block
