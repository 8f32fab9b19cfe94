"""Trains the network, and keeps the run's record: counters, checkpoints, metrics and its end."""

import logging
import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from apex_zmq import algorithms
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.config.schema import RATING
from apex_zmq.errors import DivergedError, RunError
from apex_zmq.evaluator.evaluator import final_seconds, target_reached
from apex_zmq.learner.batches import BatchPipeline, LoadedBatch, Priorities
from apex_zmq.learner.checkpointer import Checkpointer, measures_the_same
from apex_zmq.learner.curriculum import Curriculum
from apex_zmq.learner.restore import StartingPoint, find_starting_point
from apex_zmq.learner.trainer import Trainer
from apex_zmq.monitoring.health import Health
from apex_zmq.monitoring.metrics import MetricsWriter
from apex_zmq.monitoring.run_stats import RunStats
from apex_zmq.networks.weights import Weights, all_finite, snapshot, to_arrays
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, generator
from apex_zmq.self_play.pool import OpponentPool
from apex_zmq.storage.provenance import record_parent
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system import watchdog
from apex_zmq.system.devices import pick_device
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    version: int
    env_steps: int
    wall_seconds: float
    tensors: dict[str, Tensor]  # a copy, on the learner's device
    loss_sum: Tensor

    def parameters(self, run_id: str) -> Parameters:
        """Returns the weights to publish, and may wait for the GPU. Raises DivergedError if they
        are NaN.
        """
        weights = to_arrays(self.tensors)
        _check_finite(self.version, float(self.loss_sum), weights)
        taken: dict[str, Any] = {"env_steps": self.env_steps, "wall_seconds": self.wall_seconds}
        return Parameters(run_id=run_id, version=self.version, weights=weights, **taken)


class Learner:
    """It belongs to one thread, apart from what its batch pipeline lets other threads do."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        run_dir: RunDirectory,
        started: float,
        initial: Path | None = None,
        group: LearnerGroup = ALONE,
    ) -> None:
        """It goes on from the directory's last checkpoint, or else from the `initial` weights.

        `started` is the run's start by `time.monotonic`, less the gaps before any resumes.
        """
        config = self._config = resolved.config
        self.resolved = resolved
        self.run_dir = run_dir
        with torch.random.fork_rng(devices=[]):
            seed = generator(config.seed, Stream.NETWORK).integers(2**63)
            torch.default_generator.manual_seed(int(seed))
            algorithm = algorithms.build(*resolved)
        self.layout = algorithm.layout
        self.trainer = Trainer(algorithm, pick_device(config.learner.device), group)
        self.stats = RunStats(started, self.layout.rules)
        self._health = Health(config, resolved.spaces.action.floats)
        self.lineage = uuid.uuid4().hex
        self.report: dict[str, Any] = {}  # the latest line of metrics, and at the end the summary
        self.stop_reason = ""
        self.on_report: Callable[[], None] = lambda: None  # called after each periodic line
        self.evaluated_updates = 0  # behind the newest weights that have been evaluated
        run_dir.tidy()
        if start := find_starting_point(run_dir, initial):
            self._start_from(start)
        if not (start and start.is_own):
            record_parent(run_dir, initial, start and start.checkpoint)
        self._resumed_updates = self.stats.updates
        self.pipeline = BatchPipeline(self.trainer)
        self._checkpointer = Checkpointer(resolved, run_dir, self.stats.env_steps)
        self.curriculum = Curriculum(config.curriculum, run_dir, self.stats.env_steps)
        self._metrics = MetricsWriter(config, run_dir, self.lineage)
        self._metrics_due = Every(config.learner.metrics_seconds)
        self._checkpoint_due = Every(config.checkpoint.every_seconds, wait_first=True)
        self._look_for_stop = Every(0.25)
        is_self_play = config.self_play.enabled
        self.pool = OpponentPool(resolved, run_dir, self.stats.updates) if is_self_play else None
        self._grow_pool()

    def train(self, loaded: LoadedBatch, env_steps: int) -> list[Priorities]:
        stats, priorities = self.stats, []
        watchdog.progress()
        for update in self.pipeline.train(loaded, env_steps):
            priorities += update.priorities
            if not self.layout.rules.replays:
                stats.count_queued(update.items, update.is_first_use)
            stats.count_update(int(update.items["steps"].sum()), update.seconds)
        return priorities

    def snapshot(self) -> Snapshot:
        stats, trainer = self.stats, self.trainer
        taken = (trainer.updates, stats.env_steps, stats.wall_seconds)
        return Snapshot(*taken, snapshot(trainer.network), trainer.loss_sum)

    def record_evaluation(self, scores: Scores, parameters: Parameters) -> None:
        """Records an evaluation. One that was cut short decides neither `best` nor the stop."""
        self._metrics.write_evaluation(scores, parameters)
        said = f"evaluation after {parameters.version} updates: {scores.mean:.2f}"
        if scores.cut_short:
            log.warning("%s when its time ran out (evaluation.final_seconds)", said)
            return
        log.info("%s", said)
        self.stats.eval_return = scores.mean
        self.stats.eval_score = scores.score(self._config.evaluation.metric)
        self.evaluated_updates = max(self.evaluated_updates, parameters.version)
        if self.pool and RATING in scores.info:
            self.pool.record_rating(parameters.version, scores.info[RATING])
        self._checkpointer.offer_best(scores, parameters)
        self._check_limits()

    def begin_final_evaluation(self) -> float:
        """Returns the seconds that an evaluation of the last weights may take, or 0 for none.

        They are saved first, in case the run is killed meanwhile.
        """
        is_at_limit = self.stop_reason in ("env_steps", "updates", "seconds", "callback")
        is_new = self.trainer.updates > max(self.evaluated_updates, self._resumed_updates)
        seconds = final_seconds(self._config, self.stats.wall_seconds)
        return seconds if is_at_limit and is_new and seconds and self._save_last() else 0.0

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def run_periodic_tasks(self) -> None:
        """Checks the limits, and writes what is due. Call it after each update and each wait."""
        self._check_limits()
        self._grow_pool()
        if has_reported := self._metrics_due():
            _check_finite(self.trainer.updates, float(self.trainer.loss_sum), {})
            self._write_metrics()
            self.on_report()
        if (has_reported or self._look_for_stop()) and not self.stop_reason:
            self.stop(self.run_dir.take_stop_request())
        self.curriculum.advance(self.stats.env_steps, read_now=has_reported)
        self._keep_weights()
        if self._checkpoint_due():
            self._save_last()
            self._checkpoint_due.restart()  # so that a slow disk leaves time to train

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Leaves a sound last checkpoint and the summary behind, however the body ends."""
        try:
            if not self.stats.updates:
                self._save_last()
            try:
                yield
            except DivergedError:
                raise
            except BaseException:
                self._save_last()
                raise
            self._keep_weights()
            if not self._save_last():
                raise RunError(f"the run's last checkpoint is lost: {self._checkpointer.failure}")
        except BaseException as error:
            self.stop_reason = "diverged" if isinstance(error, DivergedError) else "error"
            raise
        finally:
            self.stats.end()
            self._write_metrics()
            self.report = {**self.report, "stop_reason": self.stop_reason}
            self._checkpointer.write_summary(self.report)
            self._metrics.close(patiently=self.stop_reason != "interrupted")

    def _start_from(self, start: StartingPoint) -> None:
        arrays, counters = start.checkpoint.arrays, start.checkpoint.counters
        if not start.is_own:
            self.trainer.restore({"network": arrays["network"]}, updates=0)
            log.info("starting from %s", start.checkpoint.describe(None))
            return
        self.trainer.restore(arrays, counters["updates"])
        self.stats.resume(counters, self.run_dir.latest_report() or {})
        self._health.resume(counters)
        self.evaluated_updates = counters.get("evaluated_updates", counters["updates"])
        if not measures_the_same(start.checkpoint.config, self._config):
            self.stats.eval_return, self.stats.eval_score, self.evaluated_updates = None, None, 0
        self.lineage = counters.get("lineage", self.lineage)
        log.info("resuming at %d updates and %d steps", self.stats.updates, self.stats.env_steps)
        self._check_limits()
        if self.stop_reason:
            log.warning("stop.%s is reached already; raise it with --set", self.stop_reason)

    def _grow_pool(self) -> None:
        if self.pool and self.pool.is_due(self.trainer.updates, self.stats.env_steps):
            parameters = self.snapshot().parameters("")
            self.pool.add(parameters.version, parameters.env_steps, parameters.weights)

    def _check_limits(self) -> None:
        stop, stats = self._config.stop, self.stats
        self.stop(target_reached(self._config, stats.eval_return, stats.eval_score))
        for reason, value, limit in (
            ("env_steps", stats.env_steps, stop.env_steps),
            ("updates", stats.updates, stop.updates),
            ("seconds", stats.wall_seconds, stop.seconds),
        ):
            if limit is not None and value >= limit:
                self.stop(reason)

    def _write_metrics(self) -> None:
        report = self.stats.report(self.trainer.take_statistics())
        device = self.pipeline.take_device_report()
        best = self._checkpointer.best_fields
        self.report = {**report, **device, **best, "curriculum": self.curriculum.kwargs}
        actors = self.stats.actors
        self.report["warnings"] = self._health.warnings(
            self.report, actors.returns, actors.largest_reward
        )
        self._metrics.write(self.report)

    def _keep_weights(self) -> None:
        if self._checkpointer.is_keep_due(self.stats.env_steps):
            with watchdog.saving():
                self._checkpointer.keep(self.snapshot().parameters(""))

    @watchdog.saving()
    def _save_last(self) -> bool:
        state = self.trainer.state()
        for arrays in state.values():
            _check_finite(self.trainer.updates, float(self.trainer.loss_sum), arrays)
        # An early policy must not be the best for lack of rivals.
        is_stale = 2 * self.evaluated_updates < self.trainer.updates
        counters = {
            "lineage": self.lineage,
            "health": self._health.history.model_dump(),
            "evaluated_updates": self.evaluated_updates,
            "best_is_stale": is_stale and self.stop_reason not in ("eval_return", "eval_score"),
        }
        return self._checkpointer.save_last({**self.stats.saved(), **counters}, state)


def _check_finite(updates: int, loss: float, arrays: Weights) -> None:
    if math.isfinite(loss) and all_finite(arrays):
        return
    raise DivergedError(
        f"the {'weights' if math.isfinite(loss) else 'loss'} became NaN or infinite by update "
        f"{updates}. Nothing since was published or saved. Lower algorithm.learning_rate, or "
        "scale the rewards and observations."
    )
