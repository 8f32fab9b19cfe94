"""The actors' part of the run's counters, added up from their reports."""

import statistics
from collections import Counter, deque
from collections.abc import Collection
from typing import Any

from apex_zmq.experience.rows import RECENT_EPISODES
from apex_zmq.transport.messages import Progress

_MOST_UNTRAINED = 50  # reports from an actor, none of whose items was trained on meanwhile
_MOST_DEPARTED = 16  # how many actors that have left a line of metrics lists


class ActorStats:
    def __init__(self) -> None:
        self.env_steps = 0
        self.episodes = 0
        self.env_faults = 0
        self.latest_fault: str | None = None
        self.largest_reward = 0.0
        self.returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.assigned = 0  # the lowest index that no actor has been given yet
        self.latest: dict[int, Progress] = {}  # by the actor's index, since the learner started
        self.living: set[int] = set()  # empty in a serial run, which has no statuses
        self._lags: dict[int, int] = {}  # as each actor's latest chunk arrived
        self._trained_lags: dict[int, int] = {}  # as a queue's items were trained on
        self._untrained: Counter[int] = Counter()  # each actor's reports since it was trained on

    def record(self, progress: Progress, updates: int) -> None:
        """Adds an actor's report. Reports may come twice, or out of order."""
        known = self.latest.get(progress.index)
        steps, _, faults, episodes = _totals(known) if known else (0, 0, 0, 0)
        if known and _totals(progress) <= _totals(known):
            return
        if progress.env_faults > faults:
            self.env_faults += progress.env_faults - faults
            self.latest_fault = progress.latest_fault
        self.latest[progress.index] = progress
        self.largest_reward = max(self.largest_reward, progress.largest_reward)
        self.assigned = max(self.assigned, progress.index + 1)
        self._lags[progress.index] = updates - progress.version
        self._untrained[progress.index] += 1
        self.env_steps += progress.env_steps - steps
        if new := progress.episodes - episodes:
            self.episodes += new
            self.returns.extend(progress.returns[-new:])

    def note_trained(self, lags: dict[int, int]) -> None:
        for index, lag in lags.items():
            self._trained_lags[index], self._untrained[index] = lag, 0

    def fields(self) -> dict[str, Any]:
        living = sorted(self.living & self.latest.keys() if self.living else self.latest)
        departed = sorted(self.latest.keys() - living)[-_MOST_DEPARTED:]
        infos = [self.latest[index].info for index in living]
        shares = [self.latest[index].saturated_actions for index in living]
        names = dict.fromkeys(name for info in infos for name in info)
        return {
            "info": {name: mean([info[name] for info in infos if name in info]) for name in names},
            "latest_fault": self.latest_fault,
            "saturated_actions": mean([share for share in shares if share is not None]),
            "policy_lag": mean([self._lag(index) for index in living]),
            "actors": [self._describe(index) for index in sorted(living + departed)],
            "evidence": self._evidence(),
        }

    def _evidence(self) -> dict[str, Any]:
        """Returns the first episodes' returns and any constant observations, for the warnings."""
        actors = [actor for actor in self.latest.values() if actor.env_steps]
        first = [each for actor in actors for each in actor.first_returns]
        names = actors[0].unchanged if actors else []
        return {
            "first_episodes": len(first),
            "first_return": mean(first),
            "first_deviation": statistics.stdev(first) if len(first) > 1 else None,
            "returns_differ": any(actor.returns_differ for actor in actors),
            "unchanged": [n for n in names if all(n in actor.unchanged for actor in actors)],
        }

    def _lag(self, index: int) -> int:
        """Returns an actor's policy lag when trained on, or at arrival if its data goes unused."""
        if self._untrained[index] > _MOST_UNTRAINED:
            return self._lags[index]
        return self._trained_lags.get(index, self._lags[index])

    def _describe(self, index: int) -> dict[str, Any]:
        actor = self.latest[index]
        return {
            "name": f"actor-{index}",
            "host": actor.host,
            "pid": actor.pid,
            "env_steps": actor.env_steps,
            "episode_return": mean(actor.returns),
            "policy_lag": self._lag(index),
            "policy_version": actor.version,
        }


def _totals(progress: Progress) -> tuple[int, int, int, int]:
    return progress.env_steps, progress.steps_dropped, progress.env_faults, progress.episodes


def mean(values: Collection[float]) -> float | None:
    return statistics.fmean(values) if values else None
