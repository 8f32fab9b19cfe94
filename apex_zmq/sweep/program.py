"""The main loop of `sweep`: takes trials, runs them, and records how they end."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.config.load import load_config
from apex_zmq.display.text import number as shown
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.processes.fork_server import Forked, ForkServer
from apex_zmq.processes.process_group import ProcessGroup, wait_out
from apex_zmq.sweep import results
from apex_zmq.sweep.disk import expect_room
from apex_zmq.sweep.folder import SweepFolder, Trial
from apex_zmq.sweep.job import Job, add_results
from apex_zmq.sweep.journals import RedisJournal, file_journal
from apex_zmq.sweep.plan import Plan
from apex_zmq.sweep.study import Study
from apex_zmq.sweep.trial_configs import own_keys
from apex_zmq.system.resources import SHARERS, usable_cores
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.timers import Every
from apex_zmq.transport.leases import Leases
from apex_zmq.transport.store import StoreError
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.1
_SAVE_SECONDS = 60.0  # that the runs may take to save when the sweep is interrupted
_OPEN_SECONDS = 15.0


@dataclass(frozen=True)
class Options:
    """The options that may differ between `sweep` processes that work on the same sweep."""

    url: str | None  # of Redis
    name: str  # of the sweep in Redis
    jobs: int | None
    serial: bool
    prune: bool


def run_sweep(plan: Plan, folder: SweepFolder, options: Options) -> list[Trial]:
    """Runs trials until all have ended, here or elsewhere, or until Ctrl-C. Returns all trials."""
    known = folder.read_trials(plan.definition)
    with _explaining_disk_errors(folder), ExitStack() as stack:
        journal: Callable[[], Any]
        if options.url:
            store = StoreClient(options.url, options.name)
            journal = partial(RedisJournal, options.url, options.name)
        else:
            folder.create()
            expect_room(folder.work)
            store = StoreClient((folder.work / "leases").as_uri(), "sweep")
            journal = partial(file_journal, folder.journal)
        leases = stack.enter_context(closing(Leases(store, uuid.uuid4().hex)))
        leases.keep_renewing()
        study = Study(plan, journal, leases, known, partial(add_results, plan=plan, folder=folder))
        _open(study, store)
        folder.create()
        folder.reclaim_best(partial(_is_config_of_any, plan, known))
        interrupt = stack.enter_context(Interrupt())
        forks = stack.enter_context(ForkServer(stack.enter_context(ProcessGroup())))
        _Sweep(plan, folder, options, study, forks).run(interrupt)
    return study.trials


@contextmanager
def _explaining_disk_errors(folder: SweepFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {folder.path}: {error.strerror}. The trials that have not ended stay "
            "unfinished, and the same command goes on with them"
        ) from error


def _is_config_of_any(plan: Plan, trials: list[Trial], data: dict[str, Any]) -> bool:
    found = own_keys(load_config({"version": plan.config_version, **data}))
    configs = (plan.config_of(trial.settings) for trial in trials if trial.state == "complete")
    return any({**found, "version": 0} == {**config, "version": 0} for config in configs)


def _open(study: Study, store: StoreClient) -> None:
    deadline = time.monotonic() + _OPEN_SECONDS
    while True:
        try:
            return study.refresh()
        except StoreError as error:
            study.disconnect()
            if time.monotonic() > deadline:
                raise RunError(f"cannot open the study: {store.trouble or error}") from None
            time.sleep(_TURN_SECONDS)


class _Sweep:
    def __init__(
        self, plan: Plan, folder: SweepFolder, options: Options, study: Study, forks: ForkServer
    ) -> None:
        self._plan, self._folder, self._options = plan, folder, options
        self._study, self._forks = study, forks
        self._most_jobs = options.jobs or max(1, usable_cores() // plan.cores)
        self._jobs: dict[int, Job] = {}
        self._saved_states: object = None
        self._look_due = Every(0.5)  # to read the runs' curves, and find trials that nobody runs
        self._warning_due = Every(30.0)
        self._room_due = Every(5.0)

    def run(self, interrupt: Interrupt) -> None:
        log.info(
            "trials: %d, %d at a time, in %s", self._plan.trials, self._most_jobs, self._folder.path
        )
        console = Console(stderr=True)
        self._save()  # sweep.json marks the folder as a sweep's
        try:
            with Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            ) as live:
                while not (interrupt.requested or self._is_done()):
                    self._turn()
                    if console.is_terminal:
                        live.update(self._table(console.height - 4), refresh=True)
                    time.sleep(_TURN_SECONDS)
            self._save()
        finally:
            for job in self._jobs.values():
                job.interrupt()
            wait_out([job.process for job in self._jobs.values() if job.process], _SAVE_SECONDS)

    def _is_done(self) -> bool:
        return results.have_all_ended(self._plan, self._study.trials) and not self._jobs

    def _turn(self) -> None:
        """Polls the trials and starts new ones. If Redis is down, results wait for a later call."""
        try:
            self._study.refresh()
            is_look_due = self._look_due()
            jobs_before = len(self._jobs)
            for number, job in [*self._jobs.items()]:
                self._follow(number, job, is_look_due)
            if is_look_due or len(self._jobs) < jobs_before:
                while len(self._jobs) < self._most_jobs and (trial := self._study.take(self._jobs)):
                    self._begin(trial)
        except StoreError as error:
            self._study.disconnect()
            if self._warning_due():
                log.warning("the runs go on, and the sweep waits for its store: %s", error)
        if not self._jobs and self._room_due():  # on a full disk it could wait for a lease for ever
            expect_room(self._folder.work)
        self._save()

    def _begin(self, trial: Trial) -> None:
        log.info(
            "trial %d starts: %s", trial.number, as_assignments(trial.settings) or "the config"
        )
        try:
            job = Job(trial, self._plan, self._folder, self._start_train)
        except ConfigError as error:
            self._finish(trial.ended("failed", error=str(error)))
            return
        self._jobs[trial.number] = job
        job.poll()  # the first poll starts the run

    def _start_train(self, arguments: list[str], output: Path) -> Forked:
        mode = ["--serial"] if self._options.serial else []
        variables = {SHARERS: str(min(self._most_jobs, self._plan.trials))}
        return self._forks.start_command(["train", *arguments, *mode], variables, output)

    def _follow(self, number: int, job: Job, is_look_due: bool) -> None:
        if not self._study.is_ours(number):
            job.interrupt()  # another command has taken it over
            if not job.process or job.process.poll() is not None:
                del self._jobs[number]
                self._study.release(number)
            return
        outcome = job.poll()
        is_judged = self._plan.searched and self._options.prune and (outcome or is_look_due)
        if is_judged and self._study.should_prune(number, job.progress()):
            job.prune()
        if outcome:
            self._finish(outcome)

    def _finish(self, outcome: Trial) -> None:
        number = outcome.number
        if outcome.state != "unfinished":
            self._study.finish(outcome)
            self._study.refresh()
        self._jobs.pop(number, None)
        self._study.release(number)
        detail = f": {as_text(outcome.error)}" if outcome.error else ""
        if outcome.score is not None:
            detail += f": {shown(outcome.score)}"
        if any(result.missed for result in outcome.results):
            detail += ", and missed the target"
        log.info("trial %d: %s%s", number, outcome.state, detail)
        for loss in outcome.losses:
            log.warning("trial %d may score worse than it deserves: %s", number, as_text(loss))

    def _save(self) -> None:
        trials = self._study.trials
        states = [(trial.state, trial.params) for trial in trials]
        if states != self._saved_states:
            self._folder.write_trials(self._plan.definition, trials)
            if best := results.find_best(self._plan, trials):
                self._folder.write_best(self._plan.config_of(best.settings))
            self._saved_states = states

    def _table(self, most_rows: int) -> Table:
        running = {n: job.run_dir.latest_report() or {} for n, job in self._jobs.items()}
        return results.as_table(self._plan, self._study.trials, running, max(most_rows, 1))
