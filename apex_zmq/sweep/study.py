"""The Optuna study that a sweep's commands share. Only a trial's lease holder writes to it."""

import socket
from collections.abc import Callable, Collection, Mapping

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from apex_zmq.sweep.folder import State, Trial, expect_same_sweep
from apex_zmq.sweep.leases import Leases
from apex_zmq.sweep.plan import Plan
from apex_zmq.transport.store import StoreError

_NAME = "sweep"
_STATES: dict[State, TrialState] = {
    "unfinished": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_NAMES = {state: name for name, state in _STATES.items()}


class Study:
    """An interrupted trial stays unfinished until a command takes its lease, and goes on with it.

    Any method may raise StoreError. Call `disconnect` then, and try again later.
    """

    def __init__(
        self,
        plan: Plan,
        journal: Callable[[], BaseJournalBackend],
        leases: Leases,
        known: list[Trial],
    ) -> None:
        """The `known` trials are put back into a study that has lost them."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.trials = known  # as of the latest `refresh`
        self._plan = plan
        self._journal = journal
        self._leases = leases
        self._is_connected = False
        self._finished: dict[int, Trial] = {}  # which never change

    def refresh(self) -> None:
        if not self._is_connected:
            self._connect()
        self.trials = [self._read(trial) for trial in self._study.get_trials(deepcopy=False)]

    def disconnect(self) -> None:
        self._is_connected = False

    def take(self, running: Collection[int]) -> Trial | None:
        """Takes an unfinished trial that nobody runs, or else a new one."""
        unfinished = [t.number for t in self.trials if t.state == "unfinished"]
        for number in (*unfinished, len(self.trials)):
            if number in running or number >= self._plan.trials:
                continue
            if self._leases.take(lease_of(number)):
                try:
                    if trial := self._begin(number):
                        return trial
                except StoreError:
                    self._leases.release(lease_of(number))
                    raise
                self._leases.release(lease_of(number))
        return None

    def should_prune(self, number: int, progress: Mapping[int, float]) -> bool:
        """Reports the values that are new, and returns the pruner's verdict on the latest."""
        if not (new := sorted(progress.keys() - self.trials[number].progress.keys())):
            return False
        trial = self._handle(number)
        for step in new:
            trial.report(progress[step], step)
        return trial.should_prune()

    def finish(self, number: int, state: State, score: float | None, error: str) -> None:
        if error:
            self._handle(number).set_user_attr("error", error)
        self._study.tell(number, score, _STATES[state], skip_if_finished=True)
        self.refresh()

    def _begin(self, number: int) -> Trial | None:
        self.refresh()  # its last holder may have finished it meanwhile
        if number < len(self.trials) and self.trials[number].state != "unfinished":
            return None
        # A seed for each trial, or all commands would draw the same settings.
        seed = (self._plan.seeds_of(0)[0] * 1_000_003 + number) % 2**32
        startup = min(10, max(self._plan.trials // 3, 2))
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup)
        trial = self._study.ask() if number == len(self.trials) else self._handle(number)
        if trial.number != number:  # the lease ran out meanwhile; it will be taken as unfinished
            return None
        self._plan.suggest(trial)
        trial.set_user_attr("host", socket.gethostname())
        self.refresh()
        return self.trials[number]

    def _connect(self) -> None:
        if not self._leases.take("study"):
            raise StoreError("another command is opening the study")
        try:
            self._storage = optuna.storages.JournalStorage(self._journal())
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_NAME,
                direction="minimize" if self._plan.minimize else "maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
                load_if_exists=True,
            )
            if saved := self._study.user_attrs.get("definition"):
                expect_same_sweep(saved, self._plan.definition, "the study", "--run")
            else:
                self._study.set_user_attr("definition", self._plan.definition)
            self._restore()
        finally:
            self._leases.release("study")
        self._is_connected, self._finished = True, {}

    def _restore(self) -> None:
        stored = self._study.get_trials(deepcopy=False)
        for found, trial in zip(stored, self.trials, strict=False):
            if not found.state.is_finished() and trial.state != "unfinished":
                score = trial.score if trial.state == "complete" else None
                self._study.tell(trial.number, score, _STATES[trial.state], skip_if_finished=True)
        for trial in self.trials[len(stored) :]:
            restored = optuna.trial.create_trial(
                state=_STATES[trial.state],
                value=trial.score,
                params=trial.params,
                distributions={k: json_to_distribution(v) for k, v in trial.distributions.items()},
                user_attrs={"host": trial.host, "error": trial.error},
                intermediate_values=trial.progress,
            )
            self._study.add_trial(restored)

    def _handle(self, number: int) -> optuna.Trial:
        study_id = self._storage.get_study_id_from_name(_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self._study, trial_id)

    def _read(self, found: FrozenTrial) -> Trial:
        trial = self._finished.get(found.number) or Trial(
            number=found.number,
            state=_NAMES.get(found.state, "unfinished"),
            settings=self._plan.settings_of(found.number, found.params),
            seeds=self._plan.seeds_of(found.number),
            score=found.value if found.state == TrialState.COMPLETE else None,
            error=found.user_attrs.get("error", ""),
            host=found.user_attrs.get("host", ""),
            progress=found.intermediate_values,
            params=found.params,
            distributions={k: distribution_to_json(v) for k, v in found.distributions.items()},
        )
        if trial.state != "unfinished":
            self._finished[trial.number] = trial
        return trial


def lease_of(number: int) -> str:
    return f"trial-{number}"
