"""The run's counters, added up from what the roles report."""

import math
import time
from collections import Counter
from typing import Any

from apex_zmq.experience.flows import FLOWS, Flow
from apex_zmq.experience.rows import Columns
from apex_zmq.monitoring.activity import describe_role
from apex_zmq.monitoring.actors import ActorStats, mean
from apex_zmq.monitoring.liveness import Liveness
from apex_zmq.monitoring.shards import ShardStats
from apex_zmq.storage.run_dir import VERSION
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
)


class RunStats:
    def __init__(self, started: float, flow: Flow = FLOWS["prioritized"]) -> None:
        self.actors = ActorStats()
        self.updates = 0
        self.samples_trained = 0
        self.eval_return: float | None = None
        self.eval_score: float | None = None  # of `evaluation.metric`
        self._statuses: list[Status] = []
        self._liveness = Liveness()
        self._started = started
        self._flow = flow
        self._earlier: Counter[str] = Counter()  # from before the run was resumed
        self._most_lag = 0
        self._steps_trained = 0
        self._apply_seconds = 0.0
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
        """What was trained goes back to the checkpoint. What the actors did since then, as the
        `latest` line of metrics has it, stays done: so no curve runs backwards."""
        actors, newest = self.actors, max(latest, saved, key=lambda c: c.get("env_steps", -1))
        self.updates, self.samples_trained = saved["updates"], saved["samples_trained"]
        self.eval_return = saved["eval_return"]
        self.eval_score = saved.get("eval_score", self.eval_return)
        actors.env_steps, actors.episodes = newest["env_steps"], newest["episodes"]
        actors.env_faults = newest.get("env_faults", 0)
        actors.returns.extend(saved.get("returns", []))
        numbers = [int(actor["name"].removeprefix("actor-")) for actor in latest.get("actors", [])]
        actors.assigned = max(saved.get("actors_seated", 0), max(numbers, default=-1) + 1)
        self._earlier.update({name: newest.get(name, 0) for name in _LOSSES})
        self._earlier["updates"] = self.updates
        if not self._flow.replays:
            self._most_lag = newest.get("max_policy_lag", 0)
            trained = self._earlier["steps_trained"] = {**latest, **saved}.get("steps_trained", 0)
            self._earlier["steps_dropped"] = self.env_steps - trained
        self._reported = {**self._counters(), "wall_seconds": latest.get("wall_seconds", 0)}

    def count_queued(self, items: Columns, is_first_use: bool) -> None:
        """Call it before `count_update`, with the queue's items that the update trained on."""
        lags = self.updates - items["version"]
        self.actors.note_trained(dict(zip(items["actor"].tolist(), lags.tolist(), strict=True)))
        self._most_lag = max(self._most_lag, int(lags.max(initial=0)))
        if is_first_use:
            self._steps_trained += int(items["steps"].sum())

    def count_update(self, samples: int, seconds: float = 0.0) -> None:
        self.updates += 1
        self.samples_trained += samples
        self._apply_seconds += seconds

    def end(self) -> None:
        """Marks the end.

        What a queue has served and the learner has not trained on now counts as dropped.
        """
        self._ended = True

    def record_actor(self, progress: Progress) -> None:
        self.actors.record(progress, self.updates)

    def record_replay(self, counts: ReplayCounts) -> None:
        self._shards.record(counts)

    def record_statuses(self, statuses: list[Status]) -> None:
        self._statuses = statuses
        self._liveness.record(statuses)
        self.actors.living = {status.progress.index for status in statuses if status.progress}
        for status in statuses:
            if status.progress and status.progress.env_steps:
                self.record_actor(status.progress)
        self._shards.record_living([status.counts for status in statuses if status.counts])

    def report(self, training_statistics: dict[str, float]) -> dict[str, Any]:
        """Returns one line of metrics. Rates and shares cover the time since the line before."""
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
            "eval_return": self.eval_return,
            "eval_score": self.eval_score,
            "wall_seconds": self.wall_seconds,
            **{name: self._sum(name) for name in ("priorities_refused", "messages_refused")},
            **self._flow_fields(),
        }

    def _sum(self, name: str, field: str = "") -> int:
        """Sums a counter over the shards, and adds its value from before the run was resumed."""
        return self._earlier[name] + self._shards.total(field or name)

    def _steps_dropped(self) -> int:
        shards = self._shards
        dropped = self._sum("steps_dropped", "steps_refused") + shards.total("steps_stale")
        dropped += sum(actor.steps_dropped for actor in self.actors.latest.values())
        if not self._flow.replays:
            dropped += shards.total("size") - shards.living("size")  # lost with their shard
            if self._ended:
                dropped += max(0, shards.total("steps_served") - self._steps_trained)
        return dropped

    def _flow_fields(self) -> dict[str, Any]:
        if self._flow.replays:
            return {}
        fields: dict[str, Any] = {
            "steps_trained": self._earlier["steps_trained"] + self._steps_trained,
            "steps_stale": self._sum("steps_stale"),
            "max_policy_lag": self._most_lag,
        }
        if self._flow.sends_gradients:
            actors = self.actors.latest.values()
            chunks = max(1, sum(actor.chunks for actor in actors))
            updates = max(1, self.updates - self._earlier["updates"])
            fields |= {
                "gradients_dropped": self._sum("gradients_dropped", "items_stale"),
                "compute_seconds": sum(actor.compute_seconds for actor in actors) / chunks,
                "apply_seconds": self._apply_seconds / updates,
                "sync_seconds": sum(actor.sync_seconds for actor in actors) / chunks,
            }
        return fields
