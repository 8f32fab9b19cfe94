"""The Optuna study that `sweep` processes share. Each locks a trial with an expiring lease."""

import socket
from collections.abc import Callable, Collection, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from apex_zmq.sweep import search
from apex_zmq.sweep.definition import expect_same_sweep, read_definition
from apex_zmq.sweep.folder import State, Trial
from apex_zmq.sweep.plan import Plan
from apex_zmq.transport.leases import Leases
from apex_zmq.transport.store import StoreError

_NAME = "sweep"
_STATES: dict[State, TrialState] = {
    "unfinished": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_DETAILS = {"host", "results", "error", "losses"}  # the fields that are a trial's user attributes
_NAMES = {state: name for name, state in _STATES.items()}


class Study:
    """One process's connection to the study. It writes only to trials whose lease it holds.

    An interrupted trial stays unfinished until a process takes its lease and resumes it. Any method
    may raise StoreError. Call `disconnect` then, and try again later.
    """

    def __init__(
        self,
        plan: Plan,
        journal: Callable[[], BaseJournalBackend],
        leases: Leases,
        known: list[Trial],
        add_results: Callable[[Trial], Trial],
    ) -> None:
        """Does not connect yet. The first `refresh` does, and restores lost trials from `known`.

        `add_results` fills in each seed's result for a complete trial that has only a score.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.trials = known  # as of the latest `refresh`
        self._plan = plan
        self._journal = journal
        self._leases = leases
        self._add_results = add_results
        self._is_connected = False
        self._finished: dict[int, Trial] = {}  # a cache, since these never change

    def refresh(self) -> None:
        if not self._is_connected:
            self._connect()
        self.trials = [self._read(trial) for trial in self._study.get_trials(deepcopy=False)]

    def disconnect(self) -> None:
        self._is_connected = False

    def take(self, running: Collection[int]) -> Trial | None:
        """Takes the lease of an unfinished trial that nobody runs, or else of a new trial."""
        unfinished = [t.number for t in self.trials if t.state == "unfinished"]
        for number in (*unfinished, len(self.trials)):
            if number in running or number >= self._plan.trials:
                continue
            if self._leases.take(f"trial-{number}"):
                trial = None
                try:
                    trial = self._begin(number)
                finally:
                    if not trial:
                        self.release(number)
                if trial:
                    return trial
        return None

    def is_ours(self, number: int) -> bool:
        """Returns whether the trial is unfinished, and this process still holds its lease."""
        return self.trials[number].state == "unfinished" and self._leases.holds(f"trial-{number}")

    def release(self, number: int) -> None:
        self._leases.release(f"trial-{number}")

    def should_prune(self, number: int, progress: Mapping[int, float]) -> bool:
        """Stores a trial's new intermediate scores, and returns whether to end it early."""
        if not (new := sorted(progress.keys() - self.trials[number].progress.keys())):
            return False
        trial = self._handle(number)
        for step in new:
            trial.report(progress[step], step)
        return search.is_hopeless(self._plan.metric, progress, self.trials)

    def finish(self, trial: Trial) -> None:
        """Stores the outcome of a trial that has ended."""
        for name, value in _details(trial).items():
            self._handle(trial.number).set_user_attr(name, value)
        self._study.tell(trial.number, trial.score, _STATES[trial.state], skip_if_finished=True)

    def _begin(self, number: int) -> Trial | None:
        self.refresh()  # the lease's last holder may have finished the trial meanwhile
        space = search.distributions_of(self._plan)
        host = {"host": socket.gethostname()}
        if number == len(self.trials):
            params = search.suggest(self._plan, self.trials, number)
            new = optuna.trial.create_trial(
                state=TrialState.RUNNING, params=params, distributions=space, user_attrs=host
            )
            self._study.add_trial(new)
        elif self.trials[number].state == "unfinished":
            if missing := space.keys() - self.trials[number].params.keys():
                params = search.suggest(self._plan, self.trials, number)
                self._set_params(number, {key: params[key] for key in missing}, space)
            self._handle(number).set_user_attr("host", host["host"])
        else:
            return None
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
                direction="minimize" if self._plan.metric.minimize else "maximize",
                load_if_exists=True,
            )
            if saved := self._study.user_attrs.get("definition"):
                expect_same_sweep(
                    read_definition(saved), self._plan.definition, "the study", "--run"
                )
            else:
                self._study.set_user_attr("definition", self._plan.definition)
            self._restore()
        finally:
            self._leases.release("study")
        self._is_connected, self._finished = True, {}

    def _restore(self) -> None:
        stored = self._study.get_trials(deepcopy=False)
        for found, trial in zip(stored, self.trials, strict=False):
            if not found.state.is_finished():
                self._put_back(trial, found)
        for trial in self.trials[len(stored) :]:
            restored = optuna.trial.create_trial(
                state=_STATES[trial.state],
                value=trial.score,
                params=trial.params,
                distributions=_distributions(trial),
                user_attrs=_details(trial),
                intermediate_values=trial.progress,
            )
            self._study.add_trial(restored)

    def _put_back(self, trial: Trial, found: FrozenTrial) -> None:
        """Adds what this process knows of a trial to `found`, the study's unfinished copy of it."""
        has_ended = trial.state != "unfinished"
        if trial.params != found.params and (has_ended or len(trial.params) > len(found.params)):
            self._set_params(trial.number, trial.params, _distributions(trial))
        for step in trial.progress.keys() - found.intermediate_values.keys():
            self._handle(trial.number).report(trial.progress[step], step)
        if has_ended:
            self.finish(trial)

    def _set_params(
        self, number: int, params: Mapping[str, Any], space: Mapping[str, BaseDistribution]
    ) -> None:
        for key, value in params.items():
            stored = space[key].to_internal_repr(value)
            self._storage.set_trial_param(self._id_of(number), key, stored, space[key])

    def _handle(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._study, self._id_of(number))

    def _id_of(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(_NAME)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _read(self, found: FrozenTrial) -> Trial:
        if trial := self._finished.get(found.number):
            return trial
        trial = Trial(
            number=found.number,
            state=_NAMES.get(found.state, "unfinished"),
            settings=self._plan.settings_of(found.number, found.params),
            seeds=self._plan.seeds_of(found.number),
            score=found.value if found.state == TrialState.COMPLETE else None,
            progress=found.intermediate_values,
            params=found.params,
            distributions={k: distribution_to_json(v) for k, v in found.distributions.items()},
            **{name: value for name, value in found.user_attrs.items() if name in _DETAILS},
        )
        if trial.state == "complete" and not trial.results:
            trial = self._add_results(trial)
        if trial.state != "unfinished":
            self._finished[trial.number] = trial
        return trial


def _details(trial: Trial) -> dict[str, Any]:
    """Returns the user attributes that the study keeps beside a trial's state and score."""
    return trial.model_dump(include=_DETAILS, exclude_defaults=True)


def _distributions(trial: Trial) -> dict[str, BaseDistribution]:
    return {key: json_to_distribution(text) for key, text in trial.distributions.items()}
