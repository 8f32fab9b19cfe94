"""Finds and reads runs for `plot` and `report`, and groups the repeats of each experiment."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from apex_zmq.config.flat import flatten
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.storage.curriculum import read_chosen
from apex_zmq.storage.provenance import latest_choices, read_provenance
from apex_zmq.storage.run_dir import RunDirectory

SWEEP_RECORD = "sweep.json"

# Runs that differ only in these keys are repeats of one experiment.
_IGNORED = (
    "seed",
    "version",
    "checkpoint.",
    "restart.",
    "wandb.",
    "learner.metrics_seconds",
    "env.origin",
)

T = TypeVar("T")


class Sweep(NamedTuple):
    """What a folder's sweep.json says about its runs. The defaults stand for no sweep."""

    metric: str | None = None
    minimize: bool | None = None
    trials_with_losses: int = 0  # whose resume lost the replay or some updates


@dataclass(frozen=True)
class Run:
    name: str  # its path, as the user would write it
    folder: RunDirectory
    config: Config
    summary: dict[str, Any]  # empty while it runs, and after it was killed

    @classmethod
    def read(cls, path: str | os.PathLike[str], name: str) -> "Run":
        folder = RunDirectory(path)
        return cls(name, folder, folder.read_config(), folder.read_summary() or {})

    @property
    def stop_reason(self) -> str:
        return self.summary.get("stop_reason", "")

    @property
    def has_failed(self) -> bool:
        """Returns whether the run diverged, crashed, or was pruned or stopped within a sweep."""
        if self.stop_reason == "stopped":  # a sweep takes a run that `stop` ended for a failure
            return self.sweep_record.exists()
        return self.stop_reason in ("diverged", "error", "pruned")

    @property
    def is_finished(self) -> bool:
        """Returns whether the run has ended as planned."""
        return self.stop_reason not in ("", "interrupted") and not self.has_failed

    @property
    def sweep_record(self) -> Path:
        """Returns the path of sweep.json, which exists if the run is a trial of a sweep."""
        return self.folder.path.parent / SWEEP_RECORD

    def settings(self) -> dict[str, Any]:
        """Returns the dotted keys and values that all repeats of this experiment share."""
        flat = flatten(self.config.model_dump(mode="json"))
        flat |= dict.fromkeys(latest_choices(self.folder), "fitted")  # these vary with the machine
        if parent := read_provenance(self.folder).get("parent"):
            flat["init_from"] = parent["path"]
        if read_chosen(self.folder):  # a callback's choices may depend on the seed
            flat["callback_curriculum"] = True
        return {key: value for key, value in flat.items() if not key.startswith(_IGNORED)}


def find_runs(paths: Sequence[str]) -> list[Run]:
    """Returns each run in or below these folders, once."""
    runs: dict[Path, Run] = {}
    for given in paths:
        if not (found := [*_run_folders(Path(given).expanduser())]):
            raise ConfigError(f"{given}: holds no run; expected a run directory or a sweep's")
        for path in found:
            try:
                runs.setdefault(path.resolve(), Run.read(path, str(path)))
            except ConfigError as error:
                raise ConfigError(f"{path}: {error}") from None
    return [*runs.values()]


def group_by_settings(runs: Iterable[T], settings_of: Callable[[T], Any]) -> list[list[T]]:
    """Groups the runs, or a sweep's trials, that are repeats of one experiment."""
    groups: dict[str, list[T]] = {}
    for run in runs:
        groups.setdefault(json.dumps(settings_of(run), sort_keys=True), []).append(run)
    return [*groups.values()]


def read_sweeps(runs: Sequence[Run]) -> list[Sweep]:
    """Reads the sweep.json of each folder that holds some of these runs."""
    return [*map(_read_sweep, {run.sweep_record for run in runs})]


def _read_sweep(path: Path) -> Sweep:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        definition = record["definition"]
        with_losses = sum(bool(trial.get("losses")) for trial in record["trials"])
        return Sweep(str(definition["metric"]), definition.get("minimize"), with_losses)
    return Sweep()


def _run_folders(root: Path) -> Iterator[Path]:
    for path, folders, files in os.walk(root):
        is_run = "config.yaml" in files and bool({"metrics.jsonl", "provenance.json"} & {*files})
        if is_run:
            yield Path(path)
        folders[:] = [] if is_run else sorted(name for name in folders if name[0] != ".")
