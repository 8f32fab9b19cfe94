"""Adds up the returns and lengths of episodes, and keeps the metrics from their `info`."""

import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from apex_zmq.experience.rows import FINAL, FIRST, RECENT_EPISODES, Step

_FIRST_EPISODES = 50  # the most that one actor picks


class Episodes(NamedTuple):
    envs: np.ndarray  # [N]
    returns: np.ndarray  # [N]
    lengths: np.ndarray  # [N]
    info: np.ndarray  # [N, M] each metric's last value in each episode, or NaN


class EpisodeTracker:
    """Follows the episode that is under way in each environment."""

    def __init__(self, envs: int, metrics: int) -> None:
        self.lengths = np.zeros(envs, np.int64)
        self._returns = np.zeros(envs)
        self._info = np.full((envs, metrics), np.nan)

    def add(self, step: Step) -> Episodes | None:
        """Counts one time step, and returns the episodes that it ends, or None."""
        envs = slice(None) if len(step.envs) == len(self.lengths) else step.envs
        self._returns[envs] += step.reward
        self.lengths[envs] += (step.flags & FIRST) == 0
        if step.info.size:
            self._info[envs] = np.where(np.isfinite(step.info), step.info, self._info[envs])
        ended = (step.flags & FINAL).nonzero()[0]
        return self.end(step.envs[ended]) if len(ended) else None

    def end(self, envs: np.ndarray) -> Episodes:
        """Returns these environments' episodes as they stand, and forgets them."""
        episodes = Episodes(envs, self._returns[envs], self.lengths[envs], self._info[envs])
        self._returns[envs], self.lengths[envs], self._info[envs] = 0, 0, np.nan
        return episodes


class RecentEpisodes:
    def __init__(self, metrics: Sequence[str]) -> None:
        self.count = 0  # of all episodes so far, not only the recent ones
        self.returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.returns_differ = False  # whether any two episodes so far had different returns
        self._info: dict[str, deque[float]] = {m: deque(maxlen=RECENT_EPISODES) for m in metrics}

    def add(self, episodes: Episodes) -> None:
        self.count += len(episodes.envs)
        if not self.returns_differ:
            self.returns_differ = len({*self.returns, *episodes.returns.tolist()}) > 1
        self.returns.extend(episodes.returns.tolist())
        for recent, values in zip(self._info.values(), episodes.info.T, strict=True):
            recent.extend(values[np.isfinite(values)].tolist())

    def info_means(self) -> dict[str, float]:
        return {name: statistics.fmean(recent) for name, recent in self._info.items() if recent}


class RecentAgentReturns:
    """The latest returns of each agent of a game. The learning agents come first."""

    def __init__(self, metrics: Sequence[str], seats: int) -> None:
        self._metrics, self._seats = metrics, seats
        self._returns = [deque[float](maxlen=RECENT_EPISODES) for _ in metrics]

    def add(self, episodes: Episodes | None, other_returns: Mapping[int, list[float]]) -> None:
        if episodes:
            for slot, value in zip(episodes.envs.tolist(), episodes.returns.tolist(), strict=True):
                self._returns[slot % self._seats].append(value)
        for values in other_returns.values():
            for recent, value in zip(self._returns[self._seats :], values, strict=True):
                recent.append(value)

    def means(self) -> dict[str, float]:
        pairs = zip(self._metrics, self._returns, strict=True)
        return {name: statistics.fmean(recent) for name, recent in pairs if recent}


class FirstEpisodes:
    """The returns of the episodes that began before any training.

    Episodes are picked as they begin, since the first ones to end would be the shortest.
    """

    def __init__(self, slots: int) -> None:
        self.returns: list[float] = []
        self._is_picked = np.zeros(slots, bool)
        self._room = _FIRST_EPISODES

    def pick(self, step: Step) -> None:
        if self._room and len(begun := step.envs[step.flags == FIRST]):
            picked = begun[:: math.ceil(len(begun) / self._room)]
            self._is_picked[picked] = True
            self._room -= len(picked)

    def add(self, episodes: Episodes) -> None:
        self.returns += episodes.returns[self._is_picked[episodes.envs]].tolist()
        self.forget(episodes.envs)

    def forget(self, slots: np.ndarray) -> None:
        self._is_picked[slots] = False
