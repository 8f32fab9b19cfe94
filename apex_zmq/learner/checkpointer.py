"""Writes a run's checkpoints and its summary. A disk that refuses them does not stop training."""

import logging
import statistics
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apex_zmq.config.schema import RATING, Config
from apex_zmq.evaluator.evaluator import task_of
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint, DamagedError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)


def measures_the_same(before: Config, now: Config) -> bool:
    """Returns whether two configs' evaluations are comparable.

    The best of many short evaluations is luckier than that of long ones, so length counts.
    """
    lengths = {before.evaluation.episodes, now.evaluation.episodes} - {0}
    metrics = {(each.evaluation.metric, each.evaluation.minimize) for each in (before, now)}
    return task_of(before) == task_of(now) and len(lengths) <= 1 and len(metrics) == 1


class Checkpointer:
    def __init__(self, resolved: ResolvedConfig, run_dir: RunDirectory, env_steps: int = 0) -> None:
        self.failure = ""  # the latest
        self.best_return: float | None = None
        self._best_score: float | None = None
        self._best_rating: float | None = None
        self._resolved = resolved
        self._keep_every = resolved.config.checkpoint.keep_every_steps
        self._kept_steps = env_steps  # at the latest weights that were kept, or at the start
        self._run_dir = run_dir
        self._unsaved_best: Checkpoint | None = None
        self._best_updates = 0
        self._tasks: set[str] = set()  # that evaluators have measured since the best began anew
        self._saved_updates: int | None = None
        if best := self._keep_if_whole("best"):
            self.best_return = best.counters["eval_return"]
            self._best_score = best.counters.get("eval_score", self.best_return)
            self._best_rating = best.counters.get(RATING)
            self._best_updates = best.counters["updates"]
            self._tasks = {best.counters.get("task", task_of(best.config))}
            if not measures_the_same(best.config, resolved.config):
                self._retire_best()
        self._keep_if_whole("last")

    @property
    def best_fields(self) -> dict[str, float | None]:
        return {"best_eval_return": self.best_return, "best_eval_score": self._best_score}

    def offer_best(self, scores: Scores, parameters: Parameters) -> None:
        settings = self._resolved.config.evaluation
        if (score := scores.score(settings.metric)) is None:
            log.warning("evaluation.metric: no episode of the evaluation gave %s", settings.metric)
            return
        if self.best_return is not None and scores.task not in self._tasks:
            self._retire_best()  # an evaluator has been started with a config of its own
        self._tasks.add(scores.task)
        if self._is_better(score, scores):
            self._best_score, self._best_rating = score, scores.info.get(RATING)
            self.best_return, self._best_updates = scores.mean, parameters.version
            counters = {"updates": parameters.version, "env_steps": parameters.env_steps}
            more = {"eval_return": scores.mean, "eval_score": score, "task": scores.task}
            more |= {RATING: self._best_rating} if RATING in scores.info else {}
            arrays = {"network": parameters.weights}
            self._unsaved_best = self._checkpoint({**counters, **more}, arrays)
            self._save_best()

    def is_keep_due(self, env_steps: int) -> bool:
        every = self._keep_every
        return every is not None and env_steps // every > self._kept_steps // every

    def keep(self, parameters: Parameters) -> None:
        """Saves the weights under the last multiple of `checkpoint.keep_every_steps`."""
        assert self._keep_every
        steps = self._kept_steps = parameters.env_steps
        path = self._run_dir.checkpoint(f"step-{steps - steps % self._keep_every}")
        counters = {"updates": parameters.version, "env_steps": steps}
        checkpoint = self._checkpoint(counters, {"network": parameters.weights})
        self._try(path, lambda: checkpoint.save(path))

    def save_last(self, counters: dict[str, Any], state: dict[str, Weights]) -> bool:
        """Saves the last checkpoint.

        The one before becomes `previous`, unless it has the same weights.
        """
        self._save_best()
        last, previous = map(self._run_dir.checkpoint, ("last", "previous"))
        checkpoint = self._checkpoint(counters, state)
        kept = None if counters["updates"] == self._saved_updates else previous
        if is_saved := self._try(last, lambda: checkpoint.save(last, keep_as=kept)):
            self._saved_updates = counters["updates"]
        return is_saved

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._try(self._run_dir.summary, lambda: self._run_dir.write_summary(summary))
        self._run_dir.stop_request.unlink(missing_ok=True)

    def _is_better(self, score: float, scores: Scores) -> bool:
        """In self-play the rating decides between scores that are within a standard error."""
        config, rating = self._resolved.config, scores.info.get(RATING)
        if self._best_score is None:
            return True
        is_outcome = config.self_play.enabled and config.evaluation.metric == "return"
        if is_outcome and rating is not None and self._best_rating is not None:
            error = statistics.pstdev(scores.returns) / len(scores.returns) ** 0.5
            if abs(score - self._best_score) <= error:
                return rating >= self._best_rating
        return config.evaluation.reaches(score, self._best_score)

    def _checkpoint(self, counters: dict[str, Any], arrays: dict[str, Weights]) -> Checkpoint:
        return Checkpoint(self._resolved.config, self._resolved.spaces, counters, arrays)

    def _retire_best(self) -> None:
        best, kept = map(self._run_dir.checkpoint, ("best", f"earlier-best-{self._best_updates}"))
        log.info("evaluation now measures something else, so the best is now %s", kept.name)
        self._save_best()
        self._try(kept, lambda: best.replace(kept))
        self.best_return = self._best_score = None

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

    def _keep_if_whole(self, which: str) -> Checkpoint | None:
        """Sets a damaged checkpoint aside, or it would soon take the place of a whole one."""
        path = self._run_dir.checkpoint(which)
        try:
            return Checkpoint.load(path) if path.exists() else None
        except DamagedError as error:
            log.warning("%s; it is now %s.damaged", error, which)
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
            return None
