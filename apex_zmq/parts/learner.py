"""Trains the network, and keeps the run's record: counters, checkpoints, metrics and its end."""

import logging
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq import algorithms
from apex_zmq.algorithms.team import ALONE, Team
from apex_zmq.algorithms.trainer import Trainer, pick_device
from apex_zmq.errors import DivergedError, RunError
from apex_zmq.networks.weights import Weights, all_finite, snapshot, to_arrays
from apex_zmq.parts.archive import Archive
from apex_zmq.parts.feeder import Feeder, Loaded, Priorities
from apex_zmq.parts.origin import Origin, find_origin
from apex_zmq.reports.ledger import Ledger
from apex_zmq.reports.metrics import MetricsWriter
from apex_zmq.resolve import Plan
from apex_zmq.run_dir import RunDirectory
from apex_zmq.seeds import Stream, generator
from apex_zmq.timers import Every
from apex_zmq.transport.notices import Parameters

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    version: int
    tensors: dict[str, Tensor]  # a copy, on the learner's device
    loss_sum: Tensor

    def parameters(self, run_id: str) -> Parameters:
        """May wait for the GPU. Raises DivergedError sooner than hand out NaN."""
        weights = to_arrays(self.tensors)
        _check_finite(self.version, float(self.loss_sum), weights)
        return Parameters(run_id=run_id, version=self.version, weights=weights)


class Learner:
    """Belongs to one thread, apart from what its feeder lets others do."""

    def __init__(
        self,
        plan: Plan,
        run_dir: RunDirectory,
        started: float,
        initial: Path | None = None,
        team: Team = ALONE,
    ) -> None:
        """It goes on from the directory's last checkpoint, or else from the `initial` weights.

        `started` is the run's start by `time.monotonic`, as if its legs had no gaps between them.
        """
        config = self._config = plan.config
        self.plan = plan
        self.run_dir = run_dir
        with torch.random.fork_rng(devices=[]):
            seed = generator(config.seed, Stream.NETWORK).integers(2**63)
            torch.default_generator.manual_seed(int(seed))
            algorithm = algorithms.build(*plan)
        self.layout = algorithm.layout
        self.trainer = Trainer(algorithm, pick_device(config.learner.device), team)
        self.ledger = Ledger(started, self.layout.flow)
        self.lineage = uuid.uuid4().hex
        self.report: dict[str, Any] = {}  # the latest line of metrics, and at the end the summary
        self.stop_reason = ""
        run_dir.tidy()
        if origin := find_origin(run_dir, initial):
            self._start_from(origin)
        self.feeder = Feeder(self.trainer)
        self._archive = Archive(plan, run_dir)
        self._metrics = MetricsWriter(config, run_dir, self.lineage)
        self._metrics_due = Every(config.learner.metrics_seconds)
        self._checkpoint_due = Every(config.checkpoint.every_seconds, wait_first=True)
        self._look_for_stop = Every(0.25)

    def train(self, loaded: Loaded) -> list[Priorities]:
        ledger, priorities = self.ledger, []
        self.trainer.algorithm.env_steps = ledger.env_steps
        for update in self.feeder.train(loaded):
            priorities += update.priorities
            if self.layout.queued:
                ledger.count_queued(update.items, update.is_first_use)
            ledger.count_update(int(update.items["steps"].sum()), update.seconds)
        return priorities

    def snapshot(self) -> Snapshot:
        return Snapshot(self.trainer.updates, snapshot(self.trainer.network), self.trainer.loss_sum)

    def record_evaluation(self, returns: list[float], parameters: Parameters) -> None:
        mean = self.ledger.eval_return = float(np.mean(returns))
        log.info("evaluation after %d updates: %.2f", parameters.version, mean)
        self._archive.offer_best(mean, parameters)
        self._check_limits()

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def keep_house(self) -> None:
        """Checks the limits, and writes what is due. Call it after each update and each wait."""
        self._check_limits()
        if self._look_for_stop() and self.run_dir.stop_request.exists():
            self.stop("stopped")
        if self._metrics_due():
            _check_finite(self.trainer.updates, float(self.trainer.loss_sum), {})
            self._write_metrics()
        if self._checkpoint_due():
            self._save_last()
            self._checkpoint_due.restart()  # so that a slow disk leaves time to train

    @contextmanager
    def recording(self) -> Iterator[None]:
        """However the body ends, a sound last checkpoint and the summary are left behind."""
        try:
            if not self.ledger.updates:
                self._save_last()
            try:
                yield
            except DivergedError:
                raise
            except BaseException:
                self._save_last()
                raise
            if not self._save_last():
                raise RunError(f"the run's last checkpoint is lost: {self._archive.failure}")
        except BaseException as error:
            self.stop_reason = "diverged" if isinstance(error, DivergedError) else "error"
            raise
        finally:
            self.ledger.end()
            self._write_metrics()
            self.report = {**self.report, "stop_reason": self.stop_reason}
            self._archive.write_summary(self.report)
            self._metrics.close(patiently=self.stop_reason != "interrupted")

    def _start_from(self, origin: Origin) -> None:
        arrays, counters = origin.checkpoint.arrays, origin.checkpoint.counters
        if not origin.is_own:
            self.trainer.restore({"network": arrays["network"]}, updates=0)
            return
        self.trainer.restore(arrays, counters["updates"])
        self.ledger.resume(counters, self.run_dir.latest_report() or {})
        self.lineage = counters.get("lineage", self.lineage)
        log.info("resuming at %d updates and %d steps", self.ledger.updates, self.ledger.env_steps)
        self._check_limits()
        if self.stop_reason:
            log.warning("stop.%s is reached already; raise it with --set", self.stop_reason)

    def _check_limits(self) -> None:
        stop, ledger = self._config.stop, self.ledger
        for reason, value, limit in (
            ("eval_return", ledger.eval_return, stop.eval_return),
            ("env_steps", ledger.env_steps, stop.env_steps),
            ("updates", ledger.updates, stop.updates),
            ("seconds", ledger.wall_seconds, stop.seconds),
        ):
            if limit is not None and value is not None and value >= limit:
                self.stop(reason)

    def _write_metrics(self) -> None:
        self.report = self.ledger.report(self.trainer.take_statistics())
        self._metrics.write(self.report)

    @pulse.saving()
    def _save_last(self) -> bool:
        state = self.trainer.state()
        for arrays in state.values():
            _check_finite(self.trainer.updates, float(self.trainer.loss_sum), arrays)
        return self._archive.save_last({**self.ledger.saved(), "lineage": self.lineage}, state)


def _check_finite(updates: int, loss: float, arrays: Weights) -> None:
    if math.isfinite(loss) and all_finite(arrays):
        return
    raise DivergedError(
        f"the {'weights' if math.isfinite(loss) else 'loss'} became NaN or infinite by update "
        f"{updates}. Nothing since was published or saved. Lower algorithm.learning_rate, or "
        "scale the rewards and observations."
    )
