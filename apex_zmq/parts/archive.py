"""Writes a run's checkpoints and its summary. A disk that refuses them does not stop training."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from apex_zmq.checkpoint import Checkpoint, DamagedError
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import Plan
from apex_zmq.run_dir import RunDirectory
from apex_zmq.transport.notices import Parameters

log = logging.getLogger(__name__)


class Archive:
    def __init__(self, plan: Plan, run_dir: RunDirectory) -> None:
        self.failure = ""  # the latest
        self._plan = plan
        self._run_dir = run_dir
        self._best = -math.inf
        self._unsaved_best: Checkpoint | None = None
        if best := self._keep_if_whole("best"):
            self._best = best.counters["eval_return"]
        self._keep_if_whole("last")

    def offer_best(self, eval_return: float, parameters: Parameters) -> None:
        if eval_return >= self._best:
            self._best = eval_return
            counters = {"updates": parameters.version, "eval_return": eval_return}
            self._unsaved_best = Checkpoint(*self._plan, counters, {"network": parameters.weights})
            self._save_best()

    def save_last(self, counters: dict[str, Any], state: dict[str, Weights]) -> bool:
        self._save_best()
        last, previous = map(self._run_dir.checkpoint, ("last", "previous"))
        checkpoint = Checkpoint(*self._plan, counters, state)
        return self._try(last, lambda: checkpoint.save(last, keep_as=previous))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._try(self._run_dir.summary, lambda: self._run_dir.write_summary(summary))
        self._run_dir.stop_request.unlink(missing_ok=True)

    def _save_best(self) -> None:
        best, path = self._unsaved_best, self._run_dir.checkpoint("best")
        if best and self._try(path, lambda: best.save(path)):
            self._unsaved_best = None

    def _try(self, path: Path, write: Callable[[], None]) -> bool:
        try:
            write()
        except OSError as error:
            self.failure = f"cannot write {path}: {error.strerror}"
            log.warning("%s. What was there stays", self.failure)
            return False
        return True

    def _keep_if_whole(self, which: str) -> Checkpoint | None:
        """A damaged one is set aside, or it would soon take the place of a whole one."""
        path = self._run_dir.checkpoint(which)
        try:
            return Checkpoint.load(path) if path.exists() else None
        except DamagedError as error:
            log.warning("%s; it is now %s.damaged", error, which)
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
            return None
