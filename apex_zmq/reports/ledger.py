"""The run's counters, added up from what the roles report."""

import math
import statistics
import time
from collections import deque
from collections.abc import Collection
from typing import Any

from apex_zmq.run_dir import VERSION
from apex_zmq.transport.messages import RECENT_EPISODES, Progress, ReplayCounts
from apex_zmq.transport.notices import Status

_RATES = {
    "steps_per_second": "env_steps",
    "updates_per_second": "updates",
    "samples_per_second": "samples_trained",
}


class Ledger:
    def __init__(self, started: float) -> None:
        self.env_steps = 0
        self.updates = 0
        self.samples_trained = 0
        self.episodes = 0
        self.eval_return: float | None = None
        self._statuses: list[Status] = []
        self._started = started
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._actors: dict[int, Progress] = {}
        self._lags: dict[int, int] = {}
        self._replays: dict[str, ReplayCounts] = {}  # each start has its own; the newest is last
        self._statistics: dict[str, float | None] = {"loss": None, "mean_q": None}
        self._reported: dict[str, Any] = dict.fromkeys(["wall_seconds", *_RATES.values()], 0)
        self._reported_statuses: dict[str, Status] = {}

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def count_update(self, samples: int) -> None:
        self.updates += 1
        self.samples_trained += samples

    def hear_actor(self, progress: Progress) -> None:
        """Reports may come twice, or out of order."""
        known = self._actors.get(progress.index)
        steps, dropped, episodes = (
            (known.env_steps, known.steps_dropped, known.episodes) if known else (0, 0, 0)
        )
        if known and (progress.env_steps, progress.steps_dropped) <= (steps, dropped):
            return
        self._actors[progress.index] = progress
        self._lags[progress.index] = self.updates - progress.version
        self.env_steps += progress.env_steps - steps
        if new := progress.episodes - episodes:
            self.episodes += new
            self._returns.extend(progress.returns[-new:])

    def hear_replay(self, counts: ReplayCounts) -> None:
        known = self._replays.get(counts.replay_id)
        if known is None or counts.steps_inserted >= known.steps_inserted:
            self._replays[counts.replay_id] = counts

    def hear_statuses(self, statuses: list[Status]) -> None:
        self._statuses = statuses
        for status in statuses:
            if status.progress and status.progress.env_steps:
                self.hear_actor(status.progress)
            if status.counts:
                self.hear_replay(status.counts)

    def counters(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        replays = self._replays.values()
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "samples_trained": self.samples_trained,
            "steps_dropped": sum(actor.steps_dropped for actor in self._actors.values())
            + sum(replay.steps_refused for replay in replays),
            "episodes": self.episodes,
            "episode_return": _mean(self._returns),
            "eval_return": self.eval_return,
            "wall_seconds": self.wall_seconds,
            "priorities_refused": sum(replay.priorities_refused for replay in replays),
            "messages_refused": sum(replay.messages_refused for replay in replays),
        }

    def report(self, training_statistics: dict[str, float]) -> dict[str, Any]:
        """One line of metrics. Rates and shares cover the time since the line before."""
        for name, value in training_statistics.items():
            self._statistics[name] = value if math.isfinite(value) else None
        counters, before = self.counters(), self._reported
        seconds = counters["wall_seconds"] - before["wall_seconds"]
        roles = [describe_role(s, self._reported_statuses.get(s.id)) for s in self._statuses]
        self._reported = counters
        self._reported_statuses = {status.id: status for status in self._statuses}
        return {
            "version": VERSION,
            **counters,
            "replay_size": [0, *(replay.size for replay in self._replays.values())][-1],
            **self._statistics,
            **{rate: (counters[key] - before[key]) / seconds for rate, key in _RATES.items()},
            "policy_lag": _mean(self._living_lags()),
            "actors": [self._describe_actor(index) for index in sorted(self._actors)],
            "roles": roles,
        }

    def _living_lags(self) -> list[int]:
        living = {status.progress.index for status in self._statuses if status.progress}
        return [lag for index, lag in self._lags.items() if index in living or not living]

    def _describe_actor(self, index: int) -> dict[str, Any]:
        actor = self._actors[index]
        return {
            "name": f"actor-{index}",
            "host": actor.host,
            "pid": actor.pid,
            "env_steps": actor.env_steps,
            "episode_return": _mean(actor.returns),
            "policy_lag": self._lags[index],
        }


def describe_role(status: Status, earlier: Status | None = None) -> dict[str, Any]:
    """Shares of the time since `earlier`, or else since the role began."""
    seconds, waited, cpu = status.seconds, status.waited_seconds, status.cpu_seconds
    if earlier and earlier.seconds < seconds:
        seconds -= earlier.seconds
        waited -= earlier.waited_seconds
        cpu -= earlier.cpu_seconds
    wait_share = round(min(max(waited / seconds, 0.0), 1.0), 3)
    return {
        "name": f"actor-{status.progress.index}" if status.progress else status.role,
        "role": status.role,
        "host": status.host,
        "pid": status.pid,
        "waiting_for": status.waiting_for or None,
        "work_share": round(1 - wait_share, 3),
        "wait_share": wait_share,
        "cpu_share": round(cpu / seconds, 3),
    }


def _mean(values: Collection[float]) -> float | None:
    return statistics.fmean(values) if values else None
