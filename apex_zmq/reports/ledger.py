"""The run's counters, added up from what the roles report."""

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Collection
from typing import Any

from apex_zmq.experience.layout import Flow
from apex_zmq.experience.rows import Columns
from apex_zmq.run_dir import VERSION
from apex_zmq.transport.messages import RECENT_EPISODES, Progress, ReplayCounts
from apex_zmq.transport.notices import Status

_MOST_UNTRAINED = 50
_RATES = {
    "steps_per_second": "env_steps",
    "updates_per_second": "updates",
    "samples_per_second": "samples_trained",
}


class Ledger:
    def __init__(self, started: float, flow: Flow = "prioritized") -> None:
        self.env_steps = 0
        self.updates = 0
        self.samples_trained = 0
        self.episodes = 0
        self.eval_return: float | None = None
        self._statuses: list[Status] = []
        self._started = started
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._actors: dict[int, Progress] = {}
        self._lags: dict[int, int] = {}  # as each actor's latest chunk arrived
        self._flow = flow
        self._trained_lags: dict[int, int] = {}  # as a queue's items were trained on
        self._untrained: Counter[int] = Counter()  # reports of each actor since then
        self._most_lag = 0
        self._steps_trained = 0
        self._apply_seconds = 0.0
        self._ended = False
        self._replays: dict[str, ReplayCounts] = {}  # each start has its own; the newest is last
        self._statistics: dict[str, float | None] = {"loss": None}
        self._reported: dict[str, Any] = dict.fromkeys(["wall_seconds", *_RATES.values()], 0)
        self._reported_statuses: dict[str, Status] = {}

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def count_queued(self, items: Columns, is_first_use: bool) -> None:
        """Call it before `count_update`, with the queue's items that the update trained on."""
        lags = self.updates - items["version"]
        for index, lag in dict(zip(items["actor"].tolist(), lags.tolist(), strict=True)).items():
            self._trained_lags[index], self._untrained[index] = lag, 0
        self._most_lag = max(self._most_lag, int(lags.max()))
        if is_first_use:
            self._steps_trained += int(items["steps"].sum())

    def count_update(self, samples: int, seconds: float = 0.0) -> None:
        self.updates += 1
        self.samples_trained += samples
        self._apply_seconds += seconds

    def end(self) -> None:
        """What a queue has served and the learner has not yet trained on now counts as dropped."""
        self._ended = True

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
        self._untrained[progress.index] += 1
        self.env_steps += progress.env_steps - steps
        if new := progress.episodes - episodes:
            self.episodes += new
            self._returns.extend(progress.returns[-new:])

    def hear_replay(self, counts: ReplayCounts) -> None:
        known = self._replays.get(counts.replay_id)
        if known is None or _age(counts) >= _age(known):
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
            "steps_dropped": self._steps_dropped(),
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
            **self._flow_fields(),
            "replay_size": [0, *(replay.size for replay in self._replays.values())][-1],
            **self._statistics,
            **{rate: (counters[key] - before[key]) / seconds for rate, key in _RATES.items()},
            "policy_lag": _mean(self._living_lags()),
            "actors": [self._describe_actor(index) for index in sorted(self._actors)],
            "roles": roles,
        }

    def _steps_dropped(self) -> int:
        replays = [*self._replays.values()]
        dropped = sum(actor.steps_dropped for actor in self._actors.values())
        dropped += sum(replay.steps_refused + replay.steps_stale for replay in replays)
        if self._flow != "prioritized":
            dropped += sum(replay.size for replay in replays[:-1])  # lost with their replay
            if self._ended:
                dropped += max(0, sum(r.steps_served for r in replays) - self._steps_trained)
        return dropped

    def _flow_fields(self) -> dict[str, Any]:
        if self._flow == "prioritized":
            return {}
        fields: dict[str, Any] = {
            "steps_trained": self._steps_trained,
            "steps_stale": sum(replay.steps_stale for replay in self._replays.values()),
            "max_policy_lag": self._most_lag,
        }
        if self._flow == "lockstep":
            actors = self._actors.values()
            chunks = max(1, sum(actor.chunks for actor in actors))
            fields |= {
                "gradients_dropped": sum(r.items_stale for r in self._replays.values()),
                "compute_seconds": sum(actor.compute_seconds for actor in actors) / chunks,
                "apply_seconds": self._apply_seconds / max(1, self.updates),
                "sync_seconds": sum(actor.sync_seconds for actor in actors) / chunks,
            }
        return fields

    def _lag(self, index: int) -> int:
        """An actor whose chunks all go stale shows their age, not that of its last good one."""
        if self._untrained[index] > _MOST_UNTRAINED:
            return self._lags[index]
        return self._trained_lags.get(index, self._lags[index])

    def _living_lags(self) -> list[int]:
        living = {status.progress.index for status in self._statuses if status.progress}
        return [self._lag(index) for index in self._lags if index in living or not living]

    def _describe_actor(self, index: int) -> dict[str, Any]:
        actor = self._actors[index]
        return {
            "name": f"actor-{index}",
            "host": actor.host,
            "pid": actor.pid,
            "env_steps": actor.env_steps,
            "episode_return": _mean(actor.returns),
            "policy_lag": self._lag(index),
            "policy_version": actor.version,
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


def _age(counts: ReplayCounts) -> int:
    """Only grows while a replay lives."""
    return counts.steps_inserted + counts.steps_served + counts.steps_stale


def _mean(values: Collection[float]) -> float | None:
    return statistics.fmean(values) if values else None
