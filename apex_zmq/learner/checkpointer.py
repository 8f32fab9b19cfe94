"""Writes a run's checkpoints and its summary. A failed write does not stop training."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.evaluator.evaluator import task_of
from apex_zmq.monitoring.ranking import Metric
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint, DamagedError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.storage.score import Score
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)

# Takes the best checkpoint's counters, a new evaluation, and whether that scores at least as well.
# Returns None to keep the best checkpoint, or else further counters for the new one.
Judge = Callable[[dict[str, Any], Scores, bool], dict[str, Any] | None]


def measures_the_same(before: Config, now: Config) -> bool:
    """Returns whether two configs evaluate in the same way, so that their scores are comparable.

    The numbers of episodes must agree too, since the best of many short evaluations owes more to
    luck than the best of long ones.
    """
    lengths = {before.evaluation.episodes, now.evaluation.episodes} - {0}
    metrics = {(each.evaluation.metric, each.evaluation.minimize) for each in (before, now)}
    return task_of(before) == task_of(now) and len(lengths) <= 1 and len(metrics) == 1


class Checkpointer:
    def __init__(self, resolved: ResolvedConfig, run_dir: RunDirectory, env_steps: int = 0) -> None:
        self.failure = ""  # describes the latest write that failed
        self._resolved = resolved
        self._keep_every = resolved.config.checkpoint.keep_every_steps
        self._kept_steps = env_steps  # at the latest weights that were kept, or at the start
        self._run_dir = run_dir
        self._best: dict[str, Any] = {}  # the best checkpoint's counters
        self._unsaved_best: Checkpoint | None = None
        self._tasks: set[str] = set()  # the `task_of` of every evaluation so far
        self._saved_updates: int | None = None
        if best := self._load_or_set_aside("best"):
            self._best = best.counters
            self._tasks = {best.counters.get("task", task_of(best.config))}
            if not measures_the_same(best.config, resolved.config):
                self._retire_best()
        self._load_or_set_aside("last")

    @property
    def best_score(self) -> Score:
        return Score.read(self._best)

    def offer_best(self, scores: Scores, parameters: Parameters, judge: Judge) -> None:
        """Saves the evaluated weights as the best checkpoint, if `judge` accepts them."""
        metric = Metric.of(self._resolved.config)
        if (value := scores.score(metric.name)) is None:
            log.warning("evaluation.metric: no episode of the evaluation gave %s", metric.name)
            return
        if self._best and scores.task not in self._tasks:
            self._retire_best()  # an evaluator has been started with a config of its own
        self._tasks.add(scores.task)
        to_beat = self.best_score.value
        scores_higher = to_beat is None or metric.merit(value - to_beat) >= 0
        if (further := judge(self._best, scores, scores_higher)) is not None:
            taken = {"updates": parameters.version, "env_steps": parameters.env_steps}
            scored = Score(scores.mean, value).fields()
            self._best = {**taken, **scored, "task": scores.task, **further}
            self._unsaved_best = self._checkpoint(self._best, {"network": parameters.weights})
            self._save_best()

    def is_keep_due(self, env_steps: int) -> bool:
        every = self._keep_every
        return every is not None and env_steps // every > self._kept_steps // every

    def keep(self, parameters: Parameters) -> None:
        """Saves the weights as `step-N`, for the latest multiple N of `keep_every_steps`."""
        assert self._keep_every
        steps = self._kept_steps = parameters.env_steps
        path = self._run_dir.checkpoint(f"step-{steps - steps % self._keep_every}")
        counters = {"updates": parameters.version, "env_steps": steps}
        checkpoint = self._checkpoint(counters, {"network": parameters.weights})
        self._try(path, lambda: checkpoint.save(path))

    def save_last(self, counters: dict[str, Any], state: dict[str, Weights]) -> bool:
        """Saves the checkpoint `last`. The old one becomes `previous` if its weights differ."""
        self._save_best()
        last, previous = map(self._run_dir.checkpoint, ("last", "previous"))
        checkpoint = self._checkpoint(counters, state)
        kept = None if counters["updates"] == self._saved_updates else previous
        if is_saved := self._try(last, lambda: checkpoint.save(last, keep_as=kept)):
            self._saved_updates = counters["updates"]
        return is_saved

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._try(self._run_dir.summary, lambda: self._run_dir.write_summary(summary))
        self._run_dir.clear_stop_request()

    def _checkpoint(self, counters: dict[str, Any], arrays: dict[str, Weights]) -> Checkpoint:
        return Checkpoint(self._resolved.config, self._resolved.spaces, counters, arrays)

    def _retire_best(self) -> None:
        best = self._run_dir.checkpoint("best")
        kept = self._run_dir.checkpoint(f"earlier-best-{self._best['updates']}")
        log.info("evaluation now measures something else, so the best is now %s", kept.name)
        self._save_best()
        self._try(kept, lambda: best.replace(kept))
        self._best = {}

    def _save_best(self) -> None:
        best, path = self._unsaved_best, self._run_dir.checkpoint("best")
        if best and self._try(path, lambda: best.save(path)):
            self._unsaved_best = None

    def _try(self, path: Path, write: Callable[[], object]) -> bool:
        try:
            write()
        except OSError as error:
            self.failure = f"cannot write {path}: {error.strerror}"
            log.warning("%s. What was there stays", self.failure)
            return False
        return True

    def _load_or_set_aside(self, which: str) -> Checkpoint | None:
        """Loads a checkpoint. Renames a damaged one, so that it is never kept as a backup."""
        path = self._run_dir.checkpoint(which)
        try:
            return Checkpoint.load(path) if path.exists() else None
        except DamagedError as error:
            log.warning("%s; it is now %s.damaged", error, which)
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
            return None
