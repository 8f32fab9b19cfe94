"""The returns, lengths and info metrics of episodes, added up from their rows."""

import statistics
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apex_zmq.experience.rows import FINAL, FIRST, RECENT_EPISODES, Step


class Episodes(NamedTuple):
    envs: np.ndarray  # [N]
    returns: np.ndarray  # [N]
    lengths: np.ndarray  # [N]
    info: np.ndarray  # [N, M] the last value that each gave of each metric, or NaN


class EpisodeTracker:
    """Follows the episode that is under way in each environment."""

    def __init__(self, envs: int, metrics: int) -> None:
        self.lengths = np.zeros(envs, np.int64)
        self._returns = np.zeros(envs)
        self._info = np.full((envs, metrics), np.nan)

    def add(self, step: Step) -> Episodes | None:
        """Returns the episodes that end with these rows."""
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
        self.count = 0  # of all episodes
        self.returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._info: dict[str, deque[float]] = {m: deque(maxlen=RECENT_EPISODES) for m in metrics}

    def add(self, episodes: Episodes) -> None:
        self.count += len(episodes.envs)
        self.returns.extend(episodes.returns.tolist())
        for recent, values in zip(self._info.values(), episodes.info.T, strict=True):
            recent.extend(values[np.isfinite(values)].tolist())

    def info_means(self) -> dict[str, float]:
        return {name: statistics.fmean(recent) for name, recent in self._info.items() if recent}
