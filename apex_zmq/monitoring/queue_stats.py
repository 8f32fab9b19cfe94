"""The counters that differ by flow, such as those of a queue that serves each step once."""

from typing import Any

from apex_zmq.experience.rows import Columns
from apex_zmq.monitoring.run_stats import RunStats


class QueueStats(RunStats):
    def __init__(self, started: float) -> None:
        super().__init__(started)
        self._most_lag = 0
        self._steps_trained = 0

    def resume(self, saved: dict[str, Any], latest: dict[str, Any]) -> None:
        super().resume(saved, latest)
        self._most_lag = max(each.get("max_policy_lag", 0) for each in (saved, latest))
        trained = self._earlier["steps_trained"] = {**latest, **saved}.get("steps_trained", 0)
        self._earlier["steps_dropped"] = self.env_steps - trained

    def count_update(
        self, items: Columns, seconds: float = 0, *, is_first_use: bool = True
    ) -> None:
        lags = self.updates - items["version"]
        self.actors.note_trained(dict(zip(items["actor"].tolist(), lags.tolist(), strict=True)))
        self._most_lag = max(self._most_lag, int(lags.max(initial=0)))
        if is_first_use:
            self._steps_trained += int(items["steps"].sum())
        super().count_update(items)

    def _counters(self) -> dict[str, Any]:
        return super()._counters() | {
            "steps_trained": self._earlier["steps_trained"] + self._steps_trained,
            "steps_stale": self._sum("steps_stale"),
            "max_policy_lag": self._most_lag,
        }

    def _steps_dropped(self) -> int:
        """Counts unused steps, with those of dead replay shards and any left over at the end."""
        shards = self._shards
        untrained = max(0, shards.total("steps_served") - self._steps_trained) if self._ended else 0
        return super()._steps_dropped() + shards.total("size") - shards.living("size") + untrained


class GradientStats(QueueStats):
    """Adds the times to compute, send and apply a gradient, for actors that send gradients."""

    def __init__(self, started: float) -> None:
        super().__init__(started)
        self._applied, self._apply_seconds = 0, 0.0

    def count_update(
        self, items: Columns, seconds: float = 0, *, is_first_use: bool = True
    ) -> None:
        super().count_update(items, is_first_use=is_first_use)
        self._applied += 1
        self._apply_seconds += seconds

    def _counters(self) -> dict[str, Any]:
        actors = self.actors.latest.values()
        chunks = max(1, sum(actor.chunks for actor in actors))
        return super()._counters() | {
            "gradients_dropped": self._sum("gradients_dropped", "items_stale"),
            "compute_seconds": sum(actor.compute_seconds for actor in actors) / chunks,
            "apply_seconds": self._apply_seconds / max(1, self._applied),
            "sync_seconds": sum(actor.sync_seconds for actor in actors) / chunks,
        }


class OfflineStats(RunStats):
    """Counts the steps that were trained on as `env_steps`, so that schedules and curves work."""

    def count_update(
        self, items: Columns, seconds: float = 0, *, is_first_use: bool = True
    ) -> None:
        super().count_update(items)
        self.actors.env_steps += int(items["steps"].sum())

    def _counters(self) -> dict[str, Any]:
        return super()._counters() | {"offline": True}


STATS_OF_FLOW: dict[str, type[RunStats]] = {
    "offline": OfflineStats,
    "prioritized": RunStats,
    "queue": QueueStats,
    "synchronous": QueueStats,
    "lockstep": GradientStats,
}
