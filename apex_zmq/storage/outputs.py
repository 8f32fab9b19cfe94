"""Keeps commands such as `export` and `plot` from overwriting a user's files.

A command replaces a file only if that same command wrote it, and nobody has changed it since. To
know that, a hidden ledger in each folder lists the checksums of the files that commands wrote.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from apex_zmq.errors import ConfigError
from apex_zmq.storage.authorship import holds_run
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically
from apex_zmq.system.locks import Lock

log = logging.getLogger(__name__)

VERSION = 1
LEDGER = ".apex-zmq-outputs.json"

_LOCK_SECONDS = 10.0


class NotReplaceableError(ConfigError):
    """The output file belongs to the user, to a run, or to another command."""


def expect_replaceable(path: Path, command: str) -> None:
    """Raises NotReplaceableError unless `command`, such as "export", may write `path`."""
    real = Path(os.path.realpath(path))
    for folder in real.parents[:3]:
        run_dir = RunDirectory(folder)
        is_reserved = real in (*run_dir.reserved, run_dir.pool / real.name) or (
            real.parent == run_dir.checkpoints and real.suffix == ".safetensors"
        )
        if is_reserved and holds_run(run_dir):
            raise NotReplaceableError(f"{path} belongs to the run in {folder}; pick another name")
    if not os.path.lexists(path):
        return
    with suppress(OSError):
        is_plain = path.is_file() and not path.is_symlink()
        # An empty file, such as one from mktemp, has nothing to lose.
        if is_plain and (not path.stat().st_size or _is_as_written(path, command)):
            return
    raise NotReplaceableError(
        f"{path} exists, and is not as `{command}` left it, so it stays; remove it, or pick "
        "another name"
    )


@contextmanager
def guarded_output(path: Path, command: str) -> Iterator[None]:
    """Checks that `path` may be replaced, lets the body write it, and lists it in the ledger."""
    expect_replaceable(path, command)
    before = _identity(path)
    try:
        yield
    finally:
        if _identity(path) not in (before, None):
            _record(path, command)


def write_output(path: Path, data: bytes, command: str) -> None:
    """Writes a file if `command` may replace it. Raises NotReplaceableError or OSError."""
    with suppress(OSError):
        if path.is_file() and path.read_bytes() == data:
            return
    with guarded_output(path, command):
        write_atomically(path, data)


def _identity(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _entry(path: Path, command: str) -> dict[str, str]:
    with path.open("rb") as file:
        return {"command": command, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _is_as_written(path: Path, command: str) -> bool:
    if not (ledger := path.with_name(LEDGER)).exists():
        return False
    with closing(Lock(ledger, _LOCK_SECONDS)):
        return _read(ledger).get(path.name) == _entry(path, command)


def _read(ledger: Path) -> dict[str, object]:
    """Returns the ledger's entries. A damaged ledger has none, so its files are never replaced."""
    with suppress(ValueError, KeyError, TypeError):
        if (record := json.loads(ledger.read_bytes()))["version"] == VERSION:
            return dict(record["files"])
    return {}


def _record(path: Path, command: str) -> None:
    ledger = path.with_name(LEDGER)
    try:
        with closing(Lock(ledger, _LOCK_SECONDS)):
            files = {name: e for name, e in _read(ledger).items() if (path.parent / name).exists()}
            record = {"version": VERSION, "files": files | {path.name: _entry(path, command)}}
            ledger.write_text(json.dumps(record, indent=2) + "\n")  # in place: the lock is on it
    except OSError as error:
        log.warning("cannot write %s (%s), so %s will not be replaced", ledger, error, path.name)
