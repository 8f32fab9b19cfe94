"""Trains the network, and has the run's metrics and checkpoints written when they are due."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from apex_zmq import algorithms, self_play
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.errors import DivergedError, RunError
from apex_zmq.learner.checkpointer import Checkpointer
from apex_zmq.learner.cloning import clone
from apex_zmq.learner.curriculum import Curriculum
from apex_zmq.learner.feed.batches import BatchPipeline, Priorities
from apex_zmq.learner.feed.loader import LoadedBatch
from apex_zmq.learner.held_out import HeldOutLoss
from apex_zmq.learner.restore import StartingPoint, find_starting_point
from apex_zmq.learner.snapshot import Snapshot, expect_finite
from apex_zmq.learner.stopping import Stopping
from apex_zmq.learner.trainer import Trainer
from apex_zmq.monitoring.health import Health
from apex_zmq.monitoring.metrics import MetricsWriter
from apex_zmq.monitoring.queue_stats import STATS_OF_FLOW
from apex_zmq.networks.weights import snapshot
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, generator
from apex_zmq.storage.provenance import record_parent
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system import watchdog
from apex_zmq.system.devices import mark_stream, pick_device
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)


class Learner:
    """Holds a run's training state. Only one thread may call its methods."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        run_dir: RunDirectory,
        started: float,
        initial: Path | None = None,
        group: LearnerGroup = ALONE,
    ) -> None:
        """Goes on from the directory's last checkpoint, or else from any `initial` weights.

        `started` is the `time.monotonic` at which the run would have begun without any pauses.
        """
        config = resolved.config
        self.resolved = resolved
        self.run_dir = run_dir
        with torch.random.fork_rng(devices=[]):
            seed = generator(config.seed, Stream.NETWORK).integers(2**63)
            torch.default_generator.manual_seed(int(seed))
            algorithm = algorithms.build(*resolved)
        self.layout = algorithm.layout
        self.trainer = Trainer(algorithm, pick_device(config.learner.device), group)
        self.stats = STATS_OF_FLOW[self.layout.flow](started)
        spaces, time_limit = resolved.spaces, resolved.measured.time_limit
        seats = len(spaces.agents.learners) if spaces.agents else 1
        self._health = Health(config, spaces.action.floats, seats=seats, time_limit=time_limit)
        self.lineage = uuid.uuid4().hex
        self.report: dict[str, Any] = {}  # the latest line of metrics, and at the end the summary
        self.stopping = Stopping(config, self.stats)
        self.on_report: Callable[[], None] = lambda: None  # called after each periodic line
        run_dir.tidy()
        if start := find_starting_point(run_dir, initial):
            self._start_from(start)
        elif config.data.datasets and not algorithm.is_off_policy():
            self.trainer.restore({"network": clone(self.trainer)}, updates=0)
            self._health.history.began_trained = True
        if not (start and start.is_own):
            record_parent(run_dir, initial, start and start.checkpoint)
        self.pipeline = BatchPipeline(self.trainer)
        held_out = self.pipeline.held_out
        self._held_out = held_out and HeldOutLoss(self.trainer, held_out)
        self._health.has_actors = not algorithm.is_offline()
        self._checkpointer = Checkpointer(resolved, run_dir, self.stats.env_steps)
        self.curriculum = Curriculum(config.curriculum, run_dir, self.stats.env_steps)
        self._metrics = MetricsWriter(config, run_dir, self.lineage)
        self._metrics_due = Every(config.learner.metrics_seconds)
        self._checkpoint_due = Every(config.checkpoint.every_seconds, wait_first=True)
        self._look_for_stop = Every(0.25)
        self.self_play = self_play.for_learner(resolved, run_dir, self.stats.updates)
        self._health.returns_show_progress = self.self_play.returns_show_progress
        self._grow_pool()

    def train(self, loaded: LoadedBatch, env_steps: int) -> list[Priorities]:
        stats, priorities = self.stats, []
        watchdog.progress()
        for update in self.pipeline.train(loaded, env_steps):
            priorities += update.priorities
            stats.count_update(update.items, update.seconds, is_first_use=update.is_first_use)
        return priorities

    def snapshot(self) -> Snapshot:
        stats, trainer = self.stats, self.trainer
        taken = (trainer.updates, stats.env_steps, stats.wall_seconds)
        copies = snapshot(trainer.network), trainer.loss_sum.to("cpu", non_blocking=True)
        return Snapshot(*taken, *copies, mark_stream(trainer.device))

    def parameters(self) -> Parameters:
        """Returns the current weights, to be used in this process."""
        return self.snapshot().parameters("")

    def record_evaluation(self, scores: Scores, parameters: Parameters) -> None:
        """Logs an evaluation. Unless cut short, it may set the best checkpoint or end the run."""
        self._metrics.write_evaluation(scores, parameters)
        said = f"evaluation after {parameters.version} updates: {scores.mean:.2f}"
        if scores.cut_short:
            log.warning("%s when its time ran out (evaluation.final_seconds)", said)
            return
        if faulted := scores.faulted_episodes:
            log.warning("%s, without %d episodes that a fault cut", said, faulted)
        else:
            log.info("%s", said)
        self.self_play.record_evaluation(scores, parameters.version)
        self._checkpointer.offer_best(scores, parameters, self.self_play.judge)
        self.stopping.record_evaluation(scores, parameters.version)

    def begin_final_evaluation(self) -> float:
        """Returns the seconds that an evaluation of the last weights may take, or 0 for none.

        The weights are saved first, in case the run is killed during that evaluation.
        """
        seconds = self.stopping.final_seconds()
        return seconds if seconds and self._save_last() else 0.0

    def stop(self, reason: str) -> None:
        self.stopping.stop(reason)

    def run_periodic_tasks(self) -> None:
        """Checks whether to stop, and writes any metrics and checkpoints due. Call it often."""
        self.stopping.check_limits()
        self._grow_pool()
        if has_reported := self._metrics_due():
            expect_finite(self.trainer.updates, float(self.trainer.loss_sum), {})
            self._write_metrics()
            self.on_report()
        if (has_reported or self._look_for_stop()) and not self.stopping.reason:
            self.stop(self.run_dir.take_stop_request())
        self.curriculum.advance(self.stats.env_steps, read_now=has_reported)
        self._keep_weights()
        if self._checkpoint_due():
            self._save_last()
            self._checkpoint_due.restart()  # so that a slow disk leaves time to train

    @contextmanager
    def recording(self) -> Iterator[None]:
        """On any exit, writes the summary, and a last checkpoint unless training diverged."""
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
            self.stopping.reason = "diverged" if isinstance(error, DivergedError) else "error"
            raise
        finally:
            self.stats.end()
            self._write_metrics()
            self.report = {**self.report, "stop_reason": self.stopping.reason}
            self._checkpointer.write_summary(self.report)
            self._metrics.close(patiently=self.stopping.reason != "interrupted")

    def _start_from(self, start: StartingPoint) -> None:
        arrays, counters = start.checkpoint.arrays, start.checkpoint.counters
        if not start.is_own:
            self.trainer.restore({"network": arrays["network"]}, updates=0)
            self.trainer.algorithm.begin_from_weights()
            self._health.history.began_trained = True
            log.info("starting from %s", start.checkpoint.describe(None))
            return
        self.trainer.restore(arrays, counters["updates"])
        self.stats.resume(counters, self.run_dir.latest_report() or {})
        self._health.resume(counters)
        self.lineage = counters.get("lineage", self.lineage)
        log.info("resuming at %d updates and %d steps", self.stats.updates, self.stats.env_steps)
        self.stopping.resume(counters, start.checkpoint.config)

    def _grow_pool(self) -> None:
        self.self_play.grow(self.trainer.updates, self.stats.env_steps, self.parameters)

    def _write_metrics(self) -> None:
        statistics = self.trainer.take_statistics()
        if self._held_out:
            statistics["held_out_loss"] = self._held_out.measure(self.stats.env_steps)
        report = self.stats.report(statistics)
        device = self.pipeline.take_device_report()
        best = self._checkpointer.best_score.fields("best_")
        self.report = {**report, **device, **best, "curriculum": self.curriculum.kwargs}
        actors = self.stats.actors
        self.report["warnings"] = self._health.warnings(
            self.report, actors.returns, actors.largest_reward
        )
        random_play = self._health.history.random_play
        self.report["random_return"] = random_play.value if random_play else None
        self._metrics.write(self.report)

    def _keep_weights(self) -> None:
        if self._checkpointer.is_keep_due(self.stats.env_steps):
            with watchdog.saving():
                self._checkpointer.keep(self.parameters())

    @watchdog.saving()
    def _save_last(self) -> bool:
        state = self.trainer.state()
        for arrays in state.values():
            expect_finite(self.trainer.updates, float(self.trainer.loss_sum), arrays)
        own = {"lineage": self.lineage, "health": self._health.history.model_dump()}
        return self._checkpointer.save_last(self.stats.saved() | own | self.stopping.saved(), state)
