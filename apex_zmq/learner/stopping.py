"""Decides when a run ends: at a limit of steps or time, at a target score, or on request."""

import logging
from collections.abc import Mapping
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.learner.checkpointer import measures_the_same
from apex_zmq.monitoring.ranking import LIMITS, TARGETS, target_reached
from apex_zmq.monitoring.run_stats import RunStats
from apex_zmq.storage.score import Score
from apex_zmq.transport.records import Scores

log = logging.getLogger(__name__)


class Stopping:
    def __init__(self, config: Config, stats: RunStats) -> None:
        self.reason = ""  # empty while the run goes on
        self.evaluated_updates = 0  # the version of the newest weights that have been evaluated
        self._config = config
        self._stats = stats
        self._resumed_updates = 0
        self._is_confirmed = True  # whether the latest evaluation may end the run

    def stop(self, reason: str) -> None:
        """Ends the run, unless `reason` is empty. The first reason is the one that is reported."""
        self.reason = self.reason or reason

    def check_limits(self) -> None:
        stop, stats = self._config.stop, self._stats
        if self._is_confirmed:
            self.stop(target_reached(self._config, *stats.score))
        for reason, value, limit in (
            ("env_steps", stats.env_steps, stop.env_steps),
            ("updates", stats.updates, stop.updates),
            ("seconds", stats.wall_seconds, stop.seconds),
        ):
            if limit is not None and value >= limit:
                self.stop(reason)

    def record_evaluation(self, scores: Scores, updates: int) -> None:
        self._stats.score = Score(scores.mean, scores.score(self._config.evaluation.metric))
        self._is_confirmed = not scores.unconfirmed
        self.evaluated_updates = max(self.evaluated_updates, updates)
        self.check_limits()

    def final_seconds(self) -> float:
        """Returns the time that an evaluation of the last weights may take, or 0 if none is due."""
        settings = self._config.evaluation
        is_new = self._stats.updates > max(self.evaluated_updates, self._resumed_updates)
        if not (settings.episodes and is_new and self.reason in (*LIMITS, "callback")):
            return 0.0
        if settings.final_seconds is not None:
            return settings.final_seconds
        return min(max(self._stats.wall_seconds / 5, 10.0), 300.0)

    def saved(self) -> dict[str, Any]:
        """Returns its state for a checkpoint, and whether the best checkpoint is out of date."""
        # If only the first half of the run was evaluated, `best` may have won for lack of rivals.
        is_stale = 2 * self.evaluated_updates < self._stats.updates
        return {
            "evaluated_updates": self.evaluated_updates,
            "is_confirmed": self._is_confirmed,
            "best_is_stale": is_stale and self.reason not in TARGETS,
        }

    def resume(self, saved: Mapping[str, Any], earlier: Config) -> None:
        """Goes on from a checkpoint with the counters `saved` and the config `earlier`."""
        self._resumed_updates = saved["updates"]
        self.evaluated_updates = saved.get("evaluated_updates", saved["updates"])
        if not measures_the_same(earlier, self._config):
            self._stats.score, self.evaluated_updates = Score(), 0
        # An evaluation that missed the target of its time was never confirmed.
        reached = saved.get("is_confirmed", True) and target_reached(earlier, *self._stats.score)
        self._is_confirmed = bool(reached) or self._config.evaluation.confirm_episodes == 0
        self.check_limits()
        if self.reason:
            log.warning("stop.%s is reached already; raise it with --set", self.reason)
