"""The run's counters, added up from what the actors and the replay report."""

import math
import time
from collections import Counter
from typing import Any

from apex_zmq.experience.rows import Columns
from apex_zmq.monitoring.activity import describe_role
from apex_zmq.monitoring.actors import ActorStats, mean
from apex_zmq.monitoring.liveness import Liveness
from apex_zmq.monitoring.shards import ShardStats
from apex_zmq.storage.run_dir import VERSION
from apex_zmq.storage.score import Score
from apex_zmq.transport.messages import Progress, ReplayCounts
from apex_zmq.transport.records import Status

_RATES = {
    "steps_per_second": "env_steps",
    "updates_per_second": "updates",
    "samples_per_second": "samples_trained",
}
_LOSSES = (
    "steps_dropped",
    "steps_stale",
    "gradients_dropped",
    "priorities_refused",
    "messages_refused",
    "client_refusals",
)


class RunStats:
    def __init__(self, started: float) -> None:
        self.actors = ActorStats()
        self.updates = 0
        self.samples_trained = 0
        self.score = Score()  # of the latest evaluation
        self._statuses: list[Status] = []
        self._records_refused: dict[str, int] = {}  # in the store, by each role that has lived
        self._client_refusals: dict[str, int] = {}  # by each actor that has taken clients
        self._liveness = Liveness()
        self._started = started
        self._earlier: Counter[str] = Counter()  # from before the run was resumed
        self._ended = False
        self._shards = ShardStats()
        self._statistics: dict[str, float | None] = {"loss": None}
        self._reported: dict[str, Any] = dict.fromkeys(["wall_seconds", *_RATES.values()], 0)
        self._reported_statuses: dict[str, Status] = {}

    @property
    def env_steps(self) -> int:
        return self.actors.env_steps

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def saved(self) -> dict[str, Any]:
        """Returns the counters that a checkpoint keeps."""
        actors = {"returns": [*self.actors.returns], "actors_seated": self.actors.assigned}
        return {**self._counters(), **actors}

    def resume(self, saved: dict[str, Any], latest: dict[str, Any]) -> None:
        """Restores the counters from a checkpoint's, `saved`, and the `latest` line of metrics.

        Updates go back to the checkpoint's count. Steps and episodes come from whichever source is
        newer, so that no curve runs backwards.
        """
        actors, newest = self.actors, max(latest, saved, key=lambda c: c.get("env_steps", -1))
        self.updates, self.samples_trained = saved["updates"], saved["samples_trained"]
        self.score = Score.read(saved)
        actors.env_steps, actors.episodes = newest["env_steps"], newest["episodes"]
        actors.env_faults = newest.get("env_faults", 0)
        actors.returns.extend(saved.get("returns", []))
        numbers = [int(actor["name"].removeprefix("actor-")) for actor in latest.get("actors", [])]
        actors.assigned = max(saved.get("actors_seated", 0), max(numbers, default=-1) + 1)
        self._earlier.update({name: newest.get(name, 0) for name in _LOSSES})
        self._reported = {**self._counters(), "wall_seconds": latest.get("wall_seconds", 0)}

    def count_update(
        self, items: Columns, seconds: float = 0, *, is_first_use: bool = True
    ) -> None:
        """Counts one gradient update, and the time steps in its minibatch, `items`."""
        self.updates += 1
        self.samples_trained += int(items["steps"].sum())

    def end(self) -> None:
        self._ended = True

    def record_actor(self, progress: Progress) -> None:
        self.actors.record(progress, self.updates)

    def record_replay(self, counts: ReplayCounts) -> None:
        self._shards.record(counts)

    def record_statuses(self, statuses: list[Status]) -> None:
        self._statuses = statuses
        self._records_refused |= {status.id: status.records_refused for status in statuses}
        hosts = [status for status in statuses if status.clients is not None]
        self._client_refusals |= {status.id: status.client_refusals for status in hosts}
        self._liveness.record(statuses)
        self.actors.living = {status.progress.index for status in statuses if status.progress}
        for status in statuses:
            if status.progress and status.progress.env_steps:
                self.record_actor(status.progress)
        self._shards.record_living([status.counts for status in statuses if status.counts])

    def report(self, training_statistics: dict[str, float]) -> dict[str, Any]:
        """Returns one line of metrics. Its rates cover the time since the previous line."""
        for name, value in training_statistics.items():
            self._statistics[name] = value if math.isfinite(value) else None
        counters, before = self._counters(), self._reported
        seconds = counters["wall_seconds"] - before["wall_seconds"]
        roles = [describe_role(s, self._reported_statuses.get(s.id)) for s in self._statuses]
        self._reported = counters
        self._reported_statuses = {status.id: status for status in self._statuses}
        return {
            "version": VERSION,
            **counters,
            "replay_size": self._shards.living("size"),
            "replay_capacity": self._shards.living("capacity"),
            **self._statistics,
            **{rate: (counters[key] - before[key]) / seconds for rate, key in _RATES.items()},
            **self.actors.fields(),
            **self._client_fields(),
            "roles": roles,
            "dead": self._liveness.dead(),
        }

    def _counters(self) -> dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "samples_trained": self.samples_trained,
            "steps_dropped": self._steps_dropped(),
            "episodes": self.actors.episodes,
            "env_faults": self.actors.env_faults,
            "episode_return": mean(self.actors.returns),
            **self.score.fields(),
            "wall_seconds": self.wall_seconds,
            "priorities_refused": self._sum("priorities_refused"),
            "messages_refused": self._sum("messages_refused") + sum(self._records_refused.values()),
        }

    def _client_fields(self) -> dict[str, int]:
        if not self._client_refusals:
            return {}
        refusals = self._earlier["client_refusals"] + sum(self._client_refusals.values())
        clients = sum(status.clients or 0 for status in self._statuses if not status.left)
        return {"clients": clients, "client_refusals": refusals}

    def _sum(self, name: str, field: str = "") -> int:
        """Sums a counter over the shards, and adds its value from before the run was resumed."""
        return self._earlier[name] + self._shards.total(field or name)

    def _steps_dropped(self) -> int:
        shards = self._shards
        dropped = self._sum("steps_dropped", "steps_refused") + shards.total("steps_stale")
        return dropped + sum(actor.steps_dropped for actor in self.actors.latest.values())
