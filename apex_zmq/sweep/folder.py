"""A sweep's output folder: its runs, its record of the trials, and the best config."""

import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from apex_zmq.config.yaml_text import read_yaml, write_yaml
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring.ranking import Metric, Result, Standing, iqm, standing
from apex_zmq.monitoring.runs import SWEEP_RECORD
from apex_zmq.storage import authorship
from apex_zmq.storage.outputs import NotReplaceableError, expect_replaceable, write_output
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.sweep.definition import Definition, expect_same_sweep, read_definition
from apex_zmq.system.files import write_atomically
from apex_zmq.system.locks import Lock

VERSION = 2

State = Literal["unfinished", "complete", "pruned", "failed"]


class Trial(BaseModel, frozen=True):
    """A trial as sweep.json records it, with all that is needed to rebuild a lost Optuna study."""

    number: int
    state: State
    settings: dict[str, Any]
    seeds: list[int]
    score: float | None = None
    results: list[Result] = []  # one for each seed, once it is complete
    error: str = ""
    losses: list[str] = []  # messages about updates or experience that a resume of its runs lost
    host: str = ""  # the machine that ran the trial last, and so has its run directories
    progress: dict[int, float] = {}  # the metric at each pruning step that the trial has passed
    params: dict[str, Any] = {}  # the settings, as Optuna has them
    distributions: dict[str, str] = {}

    @property
    def run_results(self) -> list[Result]:
        """Returns the result of each run. An older record has only the score to stand for them."""
        return self.results or ([] if self.score is None else [Result(self.score)])

    def ended(
        self,
        state: State,
        results: Sequence[Result] = (),
        error: str = "",
        losses: Sequence[str] = (),
    ) -> "Trial":
        """Returns a copy with this outcome. Its score is the interquartile mean of the results."""
        score = iqm([result.value for result in results]) if results else None
        outcome = {"state": state, "results": [*results], "error": error, "losses": [*losses]}
        return self.model_copy(update={**outcome, "score": score})

    def standing(self, metric: Metric) -> Standing:
        return standing(metric, self.run_results)


class Record(NamedTuple):
    definition: Definition
    trials: list[Trial]


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.record = self.path / SWEEP_RECORD
        self.best = self.path / "best.yaml"
        self.work = self.path / ".work"  # each run's config and output; the study, without Redis
        self.journal = self.work / "study.jsonl"

    def run_dir(self, number: int, seed: int) -> RunDirectory:
        return RunDirectory(self.path / f"trial-{number:03}-seed-{seed}")

    def read(self) -> Record | None:
        """Returns the sweep that is here. Raises ConfigError if other files are in the way."""
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"--output {self.path}: is not a folder")
        if not os.path.lexists(self.record):
            taken = [self.best, self.path / "config.yaml", *self.path.glob("trial-*")]
            taken += self.work.glob("trial-*")
            if not authorship.may_be_record(self.journal, "op_code"):
                taken.append(self.journal)
            if found := next(filter(os.path.lexists, taken), None):
                name = found.relative_to(self.path)
                raise ConfigError(f"{self.path} holds {name} and no sweep; pick another --output")
            return None
        try:
            record = json.loads(self.record.read_bytes())
            if record["version"] not in range(1, VERSION + 1):
                raise ValueError(f"it has format version {record['version']}; upgrade apex-zmq")
            trials = [*map(Trial.model_validate, record["trials"])]
            return Record(read_definition(record["definition"]), trials)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(f"{self.record}: cannot be read ({error})") from None

    def read_trials(self, definition: Definition) -> list[Trial]:
        """Returns the trials so far. Raises ConfigError if the folder holds another sweep."""
        if not (record := self.read()):
            return []
        expect_same_sweep(record.definition, definition, str(self.path), "--output")
        return record.trials

    def create(self) -> None:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot write {self.path}: {error.strerror}") from None

    def write_trials(self, definition: Definition, trials: Sequence[Trial]) -> None:
        rows = [trial.model_dump(mode="json") for trial in trials]
        record = {"version": VERSION, "definition": definition, "trials": rows}
        write_atomically(self.record, json.dumps(record, indent=2).encode() + b"\n")

    def write_best(self, config: Mapping[str, Any]) -> None:
        """Writes best.yaml, or best-2.yaml and so on if the user has edited the earlier files."""
        others = (f"best-{number}.yaml" for number in itertools.count(2))
        with closing(self._lock_best()):
            for name in itertools.chain(["best.yaml"], others):
                with suppress(NotReplaceableError):
                    write_output(self.path / name, write_yaml(config), "sweep")
                    self.best = self.path / name
                    return

    def reclaim_best(self, is_trial_config: Callable[[Any], bool]) -> None:
        """Deletes best.yaml if it seems to be a user's file, but is only some trial's config.

        It seems so when the hidden list of files that the sweep wrote is missing: in a folder that
        was copied without it, or that an earlier release wrote.
        """
        with closing(self._lock_best()), suppress(ConfigError, FileNotFoundError):
            try:
                expect_replaceable(self.best, "sweep")
            except NotReplaceableError:
                data = read_yaml(text := self.best.read_bytes(), str(self.best))
                if isinstance(data, dict) and write_yaml(data) == text and is_trial_config(data):
                    self.best.unlink()

    def _lock_best(self) -> Lock:
        """Locks best.yaml, so that no other process takes a newly written one for a user's file."""
        return Lock(self.work / "best.lock", patience_seconds=float("inf"))
