"""Runs one trial of a sweep on this machine: a `train` command for each of its seeds, in turn."""

import re
import signal
import uuid
from collections.abc import Callable
from pathlib import Path

from apex_zmq.config.flat import flatten
from apex_zmq.config.secrets import hide_in_text, shareable_config
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.errors import describe_exit
from apex_zmq.monitoring import scores
from apex_zmq.monitoring.ranking import LIMITS, RETURN_FIELD, TARGETS, Result, targets_of
from apex_zmq.processes.fork_server import Forked
from apex_zmq.storage.authorship import holds_run
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.sweep.disk import DiskWatch
from apex_zmq.sweep.folder import State, SweepFolder, Trial
from apex_zmq.sweep.plan import Plan
from apex_zmq.sweep.search import PRUNING_STEPS
from apex_zmq.system.files import write_atomically

_FIELDS = {"env_steps": "env_steps", "updates": "updates", "seconds": "wall_seconds"}
_LOSS = re.compile(r"the resume has lost .*")  # the warning that `train` logs

StartTrain = Callable[[list[str], Path], Forked]  # takes `train`'s arguments and its output file


def add_results(trial: Trial, plan: Plan, folder: SweepFolder) -> Trial:
    """Fills in each seed's result for a trial that has only a score, if its runs are on disk."""
    config = plan.configs.of(trial.settings)
    run_dirs = [folder.run_dir(trial.number, seed) for seed in trial.seeds]
    finished = [run_dir for run_dir in run_dirs if run_dir.read_summary()]
    results = [*filter(None, (scores.read_result(d, config, plan.metric.name) for d in finished))]
    return trial.model_copy(update={"results": results}) if len(results) == len(run_dirs) else trial


class Job:
    """Runs one trial. It reads each run's state from its directory, so it can resume a trial."""

    def __init__(self, trial: Trial, plan: Plan, folder: SweepFolder, train: StartTrain) -> None:
        """Prepares the trial, and starts nothing. Raises ConfigError if its config is invalid."""
        self.trial = trial
        self.process: Forked | None = None
        self._plan, self._folder, self._train = plan, folder, train
        self._config = plan.configs.of(trial.settings)
        self._results: list[Result] = []  # of the runs that have finished
        self._losses: list[str] = []
        self._disk: DiskWatch | None = None  # for the run under way
        self._progress: dict[int, float] = {}
        self._is_pruned = False
        self._outcome: Trial | None = None

    @property
    def run_dir(self) -> RunDirectory:
        return self._folder.run_dir(self.trial.number, self._seed)

    def poll(self) -> Trial | None:
        """Starts the next run when it is due. Returns the updated trial once the job is over.

        Raises OSError if the disk is to blame for the run's end. The trial is then unfinished.
        """
        if self._outcome:
            return self._outcome
        if self.process is None:
            self._start()
        elif (status := self.process.poll()) is not None:
            self.process = None
            self._expect_sound_disk(status)
            self._conclude(status)
        return self._outcome

    def progress(self) -> dict[int, float]:
        """Returns the metric at each tenth of the training budget so far, to decide on pruning."""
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
        return self.trial.seeds[min(len(self._results), len(self.trial.seeds) - 1)]

    @property
    def _output(self) -> Path:
        return self._folder.work / f"{self.run_dir.path.name}.log"

    def _start(self) -> None:
        run_dir, work = self.run_dir, self._folder.work
        if holds_run(run_dir):
            if run_dir.is_running():
                return  # the run of a killed sweep is still saving
            if self._has_ended_whole():
                self._conclude(0)
                return
            if not self._can_resume():
                aside = work / f"{run_dir.path.name}-{uuid.uuid4().hex[:8]}"
                if self._output.exists():
                    self._output.rename(aside.with_suffix(".log"))
                run_dir.path.rename(aside)
        config = work / f"{run_dir.path.name}.yaml"
        settings = {**self.trial.settings, "seed": self._seed}
        write_atomically(config, write_yaml(self._plan.config_of(settings)))
        start = "--resume" if holds_run(run_dir) else str(config)
        self._output.touch()
        self._disk = DiskWatch(run_dir, self._output)
        self.process = self._train([start, f"--run-dir={run_dir.path}"], self._output)

    def _has_ended_whole(self) -> bool:
        """Returns whether the run has ended, and the evaluation that scores it is on the disk."""
        summary = self.run_dir.read_summary() or {}
        if (reason := summary.get("stop_reason")) not in (*LIMITS, *TARGETS):
            return reason in ("pruned", "diverged")
        if reason in TARGETS:
            curve = scores.read_curve(self.run_dir, "return")
            return bool(curve) and curve[-1].value == summary[RETURN_FIELD]
        last = scores.read_score(self.run_dir, "length")
        settings = self._config.evaluation
        is_evaluated = settings.episodes and settings.final_seconds != 0
        return not is_evaluated or (last is not None and last.updates == summary["updates"])

    def _can_resume(self) -> bool:
        """Returns False if the run has lost its checkpoint, or has no training left to do."""
        from apex_zmq.storage.checkpoint import read_counters

        if self.run_dir.has_trained() and not self.run_dir.checkpoints_for("last"):
            return False
        counters = read_counters(self.run_dir.checkpoint("last"))
        is_at_limit = counters and self._share_done(counters) >= 1
        return not (is_at_limit or self.run_dir.stop_reason() in TARGETS)

    def _share_done(self, counters: dict[str, float]) -> float:
        limits = {field: getattr(self._config.stop, key) for key, field in _FIELDS.items()}
        return max(counters[field] / limit for field, limit in limits.items() if limit)

    def _expect_sound_disk(self, status: int) -> None:
        has_diverged = self.run_dir.stop_reason() == "diverged"
        if self._disk and not has_diverged and (status or not self._has_ended_whole()):
            self._disk.expect_no_refusal()

    def _conclude(self, status: int) -> None:
        reason, metric = self.run_dir.stop_reason(), self._plan.metric.name
        said = self._output.read_text(errors="replace") if self._output.exists() else ""
        self._losses += dict.fromkeys(_LOSS.findall(said))
        if status:
            self._end("failed", self._describe_failure(status, said))
        elif reason == "pruned" or (self._is_pruned and not self._has_ended_whole()):
            self._end("pruned")
        elif reason in ("interrupted", ""):
            self._end("unfinished")
        elif reason not in (*LIMITS, *TARGETS):
            self._end("failed", f"its run ended as {reason}")
        elif not (result := scores.read_result(self.run_dir, self._config, metric)):
            self._end("failed", f"its run never measured {metric}")
        else:
            self._read_progress(has_ended=True)
            self._results.append(result)
            self._is_pruned = False
            if len(self._results) == len(self.trial.seeds):
                self._end("complete")

    def _end(self, state: State, error: str = "") -> None:
        results = self._results if state == "complete" else []
        self._outcome = self.trial.ended(state, results, error, self._losses)

    def _read_progress(self, *, has_ended: bool) -> None:
        """Records the first value of the metric at or after each tenth of the run's budget.

        A run that has ended early keeps its last value for the tenths that it did not reach.
        """
        metric = watched = self._plan.metric
        if metric.is_cost:  # a run is on its way to a low cost if it is near its target
            watched = targets_of(self._config)[0].metric
        curve = scores.read_curve(self.run_dir, watched.name)
        shares = [(self._share_done(point._asdict()), point.value) for point in curve]
        if has_ended and curve:
            shares.append((1.0, curve[-1].value))
        earlier_seeds = PRUNING_STEPS * len(self._results)
        for step in range(1, PRUNING_STEPS):
            if later := [value for share, value in shares if share >= step / PRUNING_STEPS]:
                # The value is stored so that it points the same way as the sweep's metric.
                self._progress[earlier_seeds + step] = metric.merit(watched.merit(later[0]))

    def _describe_failure(self, status: int, said: str) -> str:
        """Returns why the run failed, without the config's secrets, since the study is shared."""
        lines = said.splitlines() if status > 0 else []
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        cause = (errors or lines or [f"train {describe_exit(status)}"])[-1]
        shared = flatten(shareable_config(self._config))
        for key, value in flatten(self._config.model_dump(mode="json")).items():
            if value != shared[key]:
                cause = cause.replace(str(value), "***")
        return f"{hide_in_text(cause)[:500]} (see {self._output})"
