"""Finds the runs that a report covers, and reads what it needs of each."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apex_zmq.config.flat import flatten
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.storage.curriculum import read_chosen
from apex_zmq.storage.provenance import read_provenance
from apex_zmq.storage.run_dir import RunDirectory

# Runs that differ only in these keys are repeats of one experiment.
_IGNORED = ("seed", "version", "checkpoint.", "restart.", "wandb.", "learner.metrics_seconds")
_UNFINISHED = ("interrupted", "diverged", "error", "pruned")


@dataclass(frozen=True)
class Run:
    name: str  # its path, as the user would write it
    folder: RunDirectory
    config: Config
    summary: dict[str, Any]  # empty while it runs, and after it was killed

    @property
    def stop_reason(self) -> str:
        return self.summary.get("stop_reason", "")

    @property
    def is_finished(self) -> bool:
        """Returns whether it has ended as planned. Only a run without a sweep may be `stopped`."""
        is_trial = (self.folder.path.parent / "sweep.json").exists()
        return self.stop_reason not in ("", *_UNFINISHED, *["stopped"] * is_trial)

    def settings(self) -> dict[str, Any]:
        flat = flatten(self.config.model_dump(mode="json"))
        if parent := read_provenance(self.folder).get("parent"):
            flat["init_from"] = parent["path"]
        if read_chosen(self.folder):  # what it chose last may depend on the seed
            flat["callback_curriculum"] = True
        return {key: value for key, value in flat.items() if not key.startswith(_IGNORED)}


def find_runs(paths: Sequence[str]) -> list[Run]:
    """Returns each run in or below these folders, once."""
    runs: dict[Path, Run] = {}
    for given in paths:
        if not (found := [*_run_folders(Path(given).expanduser())]):
            raise ConfigError(f"{given}: holds no run; expected a run directory or a sweep's")
        for path in found:
            folder = RunDirectory(path)
            try:
                config = folder.read_config()
            except ConfigError as error:
                raise ConfigError(f"{path}: {error}") from None
            runs.setdefault(
                path.resolve(), Run(str(path), folder, config, folder.read_summary() or {})
            )
    return [*runs.values()]


def _run_folders(root: Path) -> Iterator[Path]:
    for path, folders, files in os.walk(root):
        is_run = "config.yaml" in files and bool({"metrics.jsonl", "provenance.json"} & {*files})
        if is_run:
            yield Path(path)
        folders[:] = [] if is_run else sorted(name for name in folders if name[0] != ".")
