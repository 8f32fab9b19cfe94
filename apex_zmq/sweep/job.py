"""Runs one trial on this machine: a `train` command for each of its seeds, in turn."""

import signal
import statistics
import uuid
from typing import NamedTuple

from apex_zmq.config.load import load_config
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.errors import describe_exit
from apex_zmq.launch.fork_server import Forked, ForkServer
from apex_zmq.monitoring import scores
from apex_zmq.monitoring.scores import COSTS, LIMITS, TARGETS
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.sweep.folder import State, SweepFolder, Trial
from apex_zmq.sweep.plan import Plan
from apex_zmq.system.files import write_atomically

RUNGS = 10  # the points of a run's budget at which the pruner compares trials

_FIELDS = {"env_steps": "env_steps", "updates": "updates", "seconds": "wall_seconds"}


class Outcome(NamedTuple):
    state: State
    score: float | None = None
    error: str = ""


class Job:
    """It reads a run's fate from its directory, so it can go on with what another job left."""

    def __init__(
        self, trial: Trial, plan: Plan, folder: SweepFolder, forks: ForkServer, *, serial: bool
    ) -> None:
        """Raises ConfigError if the settings do not go together."""
        self.trial = trial
        self.process: Forked | None = None
        self._plan, self._folder, self._forks, self._serial = plan, folder, forks, serial
        self._config = load_config(plan.base, trial.settings)
        self._scores: list[float] = []  # of the runs that have finished
        self._progress: dict[int, float] = {}
        self._is_pruned = False
        self._outcome: Outcome | None = None

    @property
    def run_dir(self) -> RunDirectory:
        return self._folder.run_dir(self.trial.number, self._seed)

    def poll(self) -> Outcome | None:
        """Starts the next run when it is due. Returns the outcome once there is one."""
        if not self._outcome and self.process is None:
            self._start()
        elif not self._outcome and self.process and (status := self.process.poll()) is not None:
            self.process = None
            self._conclude(status)
        return self._outcome

    def progress(self) -> dict[int, float]:
        """Returns the value at each rung that the runs have passed."""
        if not self._outcome:
            self._read_progress(has_ended=False)
        return self._progress

    def prune(self) -> None:
        if self.process and not self._is_pruned and self.run_dir.metrics.exists():
            self._is_pruned = True
            self.run_dir.request_stop("pruned")

    def interrupt(self) -> None:
        if self.process:
            self.process.send_signal(signal.SIGTERM)

    @property
    def _seed(self) -> int:
        return self.trial.seeds[min(len(self._scores), len(self.trial.seeds) - 1)]

    def _start(self) -> None:
        run_dir, work = self.run_dir, self._folder.work
        if run_dir.config.exists():
            if run_dir.is_running():
                return  # the run of a killed sweep is still saving
            if self._has_ended_whole():
                self._conclude(0)
                return
            if self._is_at_limit():
                # Its last evaluation was cut off, and a resume would not make up for that.
                run_dir.path.rename(work / f"{run_dir.path.name}-{uuid.uuid4().hex[:8]}")
        config = work / f"{run_dir.path.name}.yaml"
        settings = {**self.trial.settings, "seed": self._seed}
        write_atomically(config, write_yaml(self._plan.config_of(settings)))
        start = "--resume" if run_dir.config.exists() else str(config)
        arguments = ["train", start, f"--run-dir={run_dir.path}", *["--serial"] * self._serial]
        self.process = self._forks.start_command(arguments, {}, config.with_suffix(".log"))

    def _has_ended_whole(self) -> bool:
        summary = self.run_dir.read_summary() or {}
        if summary.get("stop_reason") not in LIMITS:
            return summary.get("stop_reason") in (*TARGETS, "pruned", "diverged")
        last = scores.read_score(self.run_dir, "length")
        settings = self._config.evaluation
        is_evaluated = settings.episodes and settings.final_seconds != 0
        return not is_evaluated or (last is not None and last.updates == summary["updates"])

    def _is_at_limit(self) -> bool:
        from apex_zmq.storage.checkpoint import read_counters

        counters = read_counters(self.run_dir.checkpoint("last"))
        return bool(counters) and self._share_done(counters) >= 1

    def _share_done(self, counters: dict[str, float]) -> float:
        limits = {field: getattr(self._config.stop, key) for key, field in _FIELDS.items()}
        return max(counters[field] / limit for field, limit in limits.items() if limit)

    def _conclude(self, status: int) -> None:
        reason = (self.run_dir.read_summary() or {}).get("stop_reason")
        if status:
            self._outcome = Outcome("failed", error=self._describe_failure(status))
        elif reason == "pruned" or (self._is_pruned and not self._has_ended_whole()):
            self._outcome = Outcome("pruned")
        elif reason in ("interrupted", None):
            self._outcome = Outcome("unfinished")
        elif reason not in (*LIMITS, *TARGETS):
            self._outcome = Outcome("failed", error=f"its run ended as {reason}")
        elif not (score := scores.read_score(self.run_dir, self._plan.metric)):
            self._outcome = Outcome("failed", error=f"its run never measured {self._plan.metric}")
        else:
            self._read_progress(has_ended=True)
            self._scores.append(score.value)
            self._is_pruned = False
            if len(self._scores) == len(self.trial.seeds):
                self._outcome = Outcome("complete", statistics.fmean(self._scores))

    def _read_progress(self, *, has_ended: bool) -> None:
        """A rung's value is the first at or after it. A run that has ended keeps its last one."""
        metric, sign = self._plan.metric, 1
        if metric in COSTS:  # a run is on its way to a low cost if its evaluations are good
            metric = self._config.evaluation.metric
            sign = 1 if self._config.evaluation.minimize else -1
        curve = scores.read_curve(self.run_dir, metric)
        shares = [(self._share_done(point._asdict()), point.value) for point in curve]
        if has_ended and curve:
            shares.append((1.0, curve[-1].value))
        for rung in range(1, RUNGS):
            for value in [value for share, value in shares if share >= rung / RUNGS][:1]:
                self._progress[RUNGS * len(self._scores) + rung] = sign * value

    def _describe_failure(self, status: int) -> str:
        log = self._folder.work / f"{self.run_dir.path.name}.log"
        lines = log.read_text(errors="replace").splitlines() if status > 0 else []
        said = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        cause = (said or lines or [f"train {describe_exit(status)}"])[-1]
        return f"{cause[:500]} (see {log})"
