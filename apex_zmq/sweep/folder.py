"""A sweep's output folder: its runs, its record of the trials, and the best config."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.errors import ConfigError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically

VERSION = 1

State = Literal["unfinished", "complete", "pruned", "failed"]


class Trial(BaseModel, frozen=True):
    """What is known of a trial. It is enough to put the trial into a new study."""

    number: int
    state: State
    settings: dict[str, Any]
    seeds: list[int]
    score: float | None = None
    error: str = ""
    host: str = ""  # that ran it last, and so has its run directories
    progress: dict[int, float] = {}  # the values that the pruner has seen
    params: dict[str, Any] = {}  # the settings, as Optuna has them
    distributions: dict[str, str] = {}


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.record = self.path / "sweep.json"
        self.best = self.path / "best.yaml"
        self.work = self.path / ".work"  # each run's config and output; the study, without Redis

    def run_dir(self, number: int, seed: int) -> RunDirectory:
        return RunDirectory(self.path / f"trial-{number:03}-seed-{seed}")

    def read_trials(self, definition: Mapping[str, Any]) -> list[Trial]:
        """Returns the trials so far. Raises ConfigError if the folder holds anything else."""
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"--output {self.path}: is not a folder")
        taken = [self.best, self.path / "config.yaml", *self.path.glob("trial-*")]
        if not self.record.exists():
            if found := next((path for path in taken if path.exists()), None):
                raise ConfigError(
                    f"{self.path} holds {found.name} and no sweep; pick another --output"
                )
            return []
        try:
            record = json.loads(self.record.read_bytes())
            if record["version"] != VERSION:
                raise ValueError(f"it has format version {record['version']}; upgrade apex-zmq")
            saved, trials = record["definition"], [*map(Trial.model_validate, record["trials"])]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(f"{self.record}: cannot be read ({error})") from None
        expect_same_sweep(saved, definition, str(self.path), "--output")
        return trials

    def create(self) -> None:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot write {self.path}: {error.strerror}") from None

    def write_trials(self, definition: Mapping[str, Any], trials: Sequence[Trial]) -> None:
        rows = [trial.model_dump(mode="json") for trial in trials]
        record = {"version": VERSION, "definition": definition, "trials": rows}
        write_atomically(self.record, json.dumps(record, indent=2).encode() + b"\n")

    def write_best(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.best, write_yaml(config))


def expect_same_sweep(
    saved: Mapping[str, Any], now: Mapping[str, Any], place: str, flag: str
) -> None:
    for part in {**saved, **now}:
        if saved.get(part) != now.get(part):
            raise ConfigError(
                f"{place} holds another sweep, whose {part} is {json.dumps(saved.get(part)):.300}; "
                f"repeat that sweep's command, or pick another {flag}"
            )
