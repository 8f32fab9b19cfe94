"""Records where a run came from, in its directory's provenance.json."""

import functools
import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apex_zmq.config.secrets import hide_in_text
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically

if TYPE_CHECKING:
    from apex_zmq.storage.checkpoint import Checkpoint

VERSION = 1

_LIBRARIES = (
    *("torch", "numpy", "gymnasium", "pyzmq", "redis", "msgpack", "safetensors"),
    *("ale-py", "box2d", "minigrid", "mujoco", "pettingzoo"),
)
_PASSWORD = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=password=)[^&\s]*")


def record_start(
    run_dir: RunDirectory, release: str, chosen: dict[str, Any], *, is_resume: bool
) -> None:
    """Records this process's command, versions and git commit. A resume adds to the record.

    `release` is this package's version, and `chosen` the keys that were fitted to the machine.
    """
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": [hide_in_text(_PASSWORD.sub("***", argument)) for argument in sys.argv],
        "folder": os.getcwd(),
        "host": platform.node(),
        "versions": {"apex-zmq": release, **_versions()},
        "git": _git(),
        "chosen": chosen,
    }
    resumes = [*read_provenance(run_dir).get("resumes", []), start]
    _update(run_dir, {"resumes": resumes} if is_resume else {**start, "resumes": []})


def record_parent(run_dir: RunDirectory, initial: Path | None, given: "Checkpoint | None") -> None:
    """Records which checkpoint the run started from: `given`, found at the path `initial`."""
    parent = given and {
        "path": str(initial),
        "checkpoint": given.name,
        "updates": given.counters["updates"],
    }
    _update(run_dir, {"parent": parent})


def latest_choices(run_dir: RunDirectory) -> dict[str, Any]:
    """Returns the config keys, such as actors.count, that the run last chose for its machine."""
    record = read_provenance(run_dir)
    return dict([record, *record.get("resumes", [])][-1].get("chosen", {}))


def read_provenance(run_dir: RunDirectory) -> dict[str, Any]:
    """Reads provenance.json. Returns {} if it is damaged, or missing as in the first release."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(run_dir.provenance.read_bytes()))
    return {}


def _update(run_dir: RunDirectory, fields: dict[str, Any]) -> None:
    record = {"version": VERSION, "parent": None, **read_provenance(run_dir), **fields}
    with suppress(OSError):  # saving the first checkpoint will report a full disk
        write_atomically(run_dir.provenance, json.dumps(record, indent=2).encode() + b"\n")


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _git() -> dict[str, Any] | None:
    """Returns the working directory's commit, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        lines = subprocess.run(command, capture_output=True, timeout=10).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not (found := lines and re.fullmatch(rb"# branch\.oid ([0-9a-f]+)", lines[0])):
        return None
    return {"commit": found[1].decode(), "dirty": any(line[:1] != b"#" for line in lines)}
