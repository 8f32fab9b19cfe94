"""Tells the files of a run from a user's files that have the same names."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from apex_zmq.config.yaml_text import read_yaml, write_yaml
from apex_zmq.errors import ConfigError

if TYPE_CHECKING:
    from apex_zmq.storage.run_dir import RunDirectory

STOP_REQUESTS = (b"", b"stopped", b"callback", b"pruned")

_HEAD_BYTES = 1 << 22
_SECTIONS = {"version", "env", "algorithm", "network", "actors", "replay", "learner", "stop"}


def holds_run(run_dir: "RunDirectory") -> bool:
    """Returns whether a run wrote this folder, and not some project that has a config.yaml."""
    if not run_dir.config.is_file():
        return False
    if (
        is_record(run_dir.provenance, "version", "parent")
        or is_record(run_dir.metrics, "version", "env_steps", "samples_trained")
        or any(map(is_checkpoint, run_dir.checkpoints_for("last")))
    ):
        return True
    # A run that was killed as it began has only its config and some folders.
    first = [run_dir.config, run_dir.logs, run_dir.checkpoints, run_dir.snapshots]
    first += [run_dir.store] if run_dir.own_store.is_dir() else []
    others = (path for path in run_dir.path.iterdir() if path not in first)
    return (
        is_written_config(run_dir.config)
        and all(path.name.startswith((".", "apex-zmq.")) for path in others)
        and not any(run_dir.checkpoints.glob("*.safetensors"))
    )


def expect_no_run(run_dir: "RunDirectory") -> None:
    if not (taken := next(filter(os.path.lexists, run_dir.reserved), None)):
        return
    if holds_run(run_dir):
        raise ConfigError(
            f"{run_dir.path} already holds a run ({taken.name}); pick another --run-dir, or "
            "add --resume"
        )
    raise ConfigError(
        f"{run_dir.path} is no run directory, and a run would write over its {taken.name}; pick "
        "a new folder as --run-dir"
    )


def expect_resumable(run_dir: "RunDirectory") -> None:
    """Raises ConfigError unless the folder has a stopped run, and no user's file is in its way."""
    if run_dir.is_running():
        raise run_dir.in_use_error()
    if not holds_run(run_dir):
        raise ConfigError(
            f"--resume: {run_dir.path} is not a run directory, since no run wrote its "
            "config.yaml; to start a run, leave out --resume and pick a new folder as --run-dir"
        )
    is_own = {
        run_dir.summary: may_be_record(run_dir.summary, "stop_reason"),
        run_dir.provenance: may_be_record(run_dir.provenance, "version"),
        run_dir.metrics: may_be_record(run_dir.metrics, "env_steps"),
        run_dir.evaluations: may_be_record(run_dir.evaluations, "env_steps"),
        run_dir.stop_request: is_stop_request(run_dir.stop_request),
    }
    for path in is_own:
        if os.path.lexists(path) and not is_own[path]:
            raise ConfigError(
                f"--resume: the run needs the name {path}, and did not write what is there; "
                "move that away"
            )


def is_written_config(path: Path) -> bool:
    """Returns whether a run wrote this config: it has every section, and is not reformatted."""
    with suppress(ConfigError):
        data = read_yaml(text := _head(path), str(path))
        return isinstance(data, dict) and data.keys() >= _SECTIONS and write_yaml(data) == text
    return False


def is_checkpoint(path: Path) -> bool:
    """Returns whether the file has a checkpoint's header, even if its weights are damaged."""
    return b'"apex_zmq":"{' in _head(path)


def is_stop_request(path: Path) -> bool:
    return path.is_file() and _head(path) in STOP_REQUESTS


def is_record(path: Path, *fields: str) -> bool:
    """Returns whether a JSON file, or the first line of a JSON Lines file, has these fields."""
    text = _head(path)
    with suppress(ValueError):
        record = json.loads(text.partition(b"\n")[0] if path.suffix == ".jsonl" else text)
        return isinstance(record, dict) and all(field in record for field in fields)
    return False


def may_be_record(path: Path, *fields: str) -> bool:
    """Like `is_record`, but also true for a record that a crash has left empty or half written."""
    text = _head(path).strip(b"\0 \n")
    try:
        json.loads(text.partition(b"\n")[0] if path.suffix == ".jsonl" else text)
    except ValueError:
        return path.is_file() and text[:1] in (b"", b"{")
    return is_record(path, *fields)


def _head(path: Path) -> bytes:
    if path.is_file():  # opening a named pipe would wait
        with suppress(OSError), path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    return b""
