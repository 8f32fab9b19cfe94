"""The main loop of `sweep`: takes trials, runs them, and records how they end."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from rich.console import Console
from rich.live import Live

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.launch.fork_server import ForkServer
from apex_zmq.launch.process_group import ProcessGroup, wait_out
from apex_zmq.monitoring.text import number as shown
from apex_zmq.sweep import results
from apex_zmq.sweep.folder import SweepFolder, Trial
from apex_zmq.sweep.job import Job, Outcome
from apex_zmq.sweep.journals import RedisJournal, file_journal
from apex_zmq.sweep.leases import Leases
from apex_zmq.sweep.plan import Plan
from apex_zmq.sweep.study import Study, lease_of
from apex_zmq.system.resources import usable_cores
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.timers import Every
from apex_zmq.transport.store import StoreError
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.1
_SAVE_SECONDS = 60.0  # that the runs may take to save when the sweep is interrupted
_OPEN_SECONDS = 15.0


@dataclass(frozen=True)
class Options:
    """How this command takes part. Other commands of the same sweep may choose otherwise."""

    url: str | None  # of Redis
    name: str  # of the sweep there
    jobs: int | None
    serial: bool
    prune: bool


def expect_redis(url: str, name: str) -> None:
    store = StoreClient(url, name)
    store.statuses()
    if store.trouble:
        raise RunError(f"cannot use {store.trouble}")


def run_sweep(plan: Plan, folder: SweepFolder, options: Options) -> list[Trial]:
    """Returns the trials once all have ended, on whichever machine, or at Ctrl-C."""
    known = folder.read_trials(plan.definition)
    journal: Callable[[], Any]
    if options.url:
        store = StoreClient(options.url, options.name)
        journal = partial(RedisJournal, options.url, options.name)
    else:
        folder.create()
        store = StoreClient(f"file://{quote(str(folder.work / 'leases'))}", "sweep")
        journal = partial(file_journal, folder.work / "study.jsonl")
    with ExitStack() as stack:
        leases = stack.enter_context(closing(Leases(store)))
        study = Study(plan, journal, leases, known)
        _open(study, store)
        folder.create()
        interrupt = stack.enter_context(Interrupt())
        forks = stack.enter_context(ForkServer(stack.enter_context(ProcessGroup())))
        try:
            _Sweep(plan, folder, options, study, leases, forks).run(interrupt)
        except OSError as error:
            raise RunError(f"cannot write {folder.path}: {error.strerror}") from error
    return study.trials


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
        self,
        plan: Plan,
        folder: SweepFolder,
        options: Options,
        study: Study,
        leases: Leases,
        forks: ForkServer,
    ) -> None:
        self._plan, self._folder, self._options = plan, folder, options
        self._study, self._leases, self._forks = study, leases, forks
        self._most_jobs = options.jobs or max(1, usable_cores() // plan.cores)
        self._jobs: dict[int, Job] = {}
        self._saved: list[Trial] | None = None
        self._look_due = Every(0.5)  # at the runs' curves, and for trials that nobody runs
        self._warning_due = Every(30.0)

    def run(self, interrupt: Interrupt) -> None:
        log.info(
            "trials: %d, %d at a time, in %s", self._plan.trials, self._most_jobs, self._folder.path
        )
        console = Console(stderr=True)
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
        wanted = self._study.trials[: self._plan.trials]
        ended = sum(trial.state != "unfinished" for trial in wanted)
        return ended == self._plan.trials and not self._jobs

    def _turn(self) -> None:
        """While the store is away the runs go on, and their outcomes wait."""
        try:
            self._study.refresh()
            is_look_due, before = self._look_due(), len(self._jobs)
            for number, job in [*self._jobs.items()]:
                self._follow(number, job, is_look_due)
            if is_look_due or len(self._jobs) < before:
                self._fill()
        except StoreError as error:
            self._study.disconnect()
            if self._warning_due():
                log.warning("the runs go on, and the sweep waits for its store: %s", error)
        self._save()

    def _fill(self) -> None:
        while len(self._jobs) < self._most_jobs and (trial := self._study.take(self._jobs)):
            self._begin(trial)

    def _begin(self, trial: Trial) -> None:
        log.info(
            "trial %d starts: %s", trial.number, as_assignments(trial.settings) or "the config"
        )
        try:
            job = Job(trial, self._plan, self._folder, self._forks, serial=self._options.serial)
        except ConfigError as error:
            self._finish(trial.number, Outcome("failed", error=str(error)))
            return
        self._jobs[trial.number] = job
        job.poll()  # which starts its run

    def _follow(self, number: int, job: Job, is_look_due: bool) -> None:
        is_open = self._study.trials[number].state == "unfinished"
        if not (is_open and self._leases.holds(lease_of(number))):
            job.interrupt()  # another command has taken it over
            if not job.process or job.process.poll() is not None:
                del self._jobs[number]
                self._leases.release(lease_of(number))
            return
        outcome = job.poll()
        is_judged = self._plan.searched and self._options.prune and (outcome or is_look_due)
        if is_judged and self._study.should_prune(number, job.progress()):
            job.prune()
        if outcome:
            self._finish(number, outcome)

    def _finish(self, number: int, outcome: Outcome) -> None:
        if outcome.state != "unfinished":
            self._study.finish(number, *outcome)
        self._jobs.pop(number, None)
        self._leases.release(lease_of(number))
        detail = f": {as_text(outcome.error)}" if outcome.error else ""
        detail += "" if outcome.score is None else f": {shown(outcome.score)}"
        log.info("trial %d: %s%s", number, outcome.state, detail)

    def _save(self) -> None:
        trials = self._study.trials
        states = [(trial.state, trial.params) for trial in trials]
        if self._saved is None or states != [(t.state, t.params) for t in self._saved]:
            self._folder.write_trials(self._plan.definition, trials)
            if best := results.find_best(self._plan, trials):
                self._folder.write_best(self._plan.config_of(best.settings))
            self._saved = trials

    def _table(self, most_rows: int) -> Any:
        running = {n: job.run_dir.latest_report() or {} for n, job in self._jobs.items()}
        return results.as_table(self._plan, self._study.trials, running, max(most_rows, 1))
