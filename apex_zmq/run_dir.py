"""A run directory: where its files lie, and who may write them."""

import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from apex_zmq.config.load import Source, load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.files import write_atomically

VERSION = 1  # of the metrics' lines and the summary

_TAIL_BYTES = 1 << 20


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.logs = self.path / "logs"
        self.store = self.path / "store"  # the embedded one, while the run lasts
        self.stop_request = self.path / "stop"

    @classmethod
    def choose(cls, path: str | os.PathLike[str] | None, source: Source) -> "RunDirectory":
        """Without a path, a new folder under `runs/`, named for the config and the time."""
        if path is not None:
            return cls(path)
        stem = Path(source).stem if isinstance(source, str | os.PathLike) else "run"
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        for number in itertools.count(1):
            folder = Path("runs", name if number == 1 else f"{name}-{number}")
            with _writing(folder):
                folder.parent.mkdir(exist_ok=True)
                try:
                    folder.mkdir()
                except FileExistsError:
                    continue
                break
        return cls(folder)

    @contextmanager
    def create(self, config_text: bytes) -> Iterator[None]:
        """Starts a run here, and marks it as running. Nothing of a user's is overwritten."""
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            folder = os.open(self.path, os.O_RDONLY)
        try:
            self.expect_no_run()
            if not _try_lock(folder, fcntl.LOCK_EX):
                raise ConfigError(f"{self.path} already holds a run; pick another --run-dir")
            with _writing(self.path):
                self.logs.mkdir(exist_ok=True)
                self.checkpoints.mkdir()
                write_atomically(self.config, config_text)
            yield
        finally:
            os.close(folder)

    def expect_no_run(self) -> None:
        ours = (self.config, self.metrics, self.summary, self.checkpoints)
        for path in (*ours, self.store, self.stop_request):
            if path.exists():
                raise ConfigError(
                    f"{self.path} already holds a run ({path.name}); pick another --run-dir"
                )

    def is_running(self) -> bool:
        self._expect_run()
        folder = os.open(self.path, os.O_RDONLY)
        try:
            return not _try_lock(folder, fcntl.LOCK_SH)
        finally:
            os.close(folder)

    def read_config(self) -> Config:
        self._expect_run()
        return load_config(self.config)

    def checkpoint(self, which: str) -> Path:
        return self.checkpoints / f"{which}.safetensors"

    def find_checkpoint(self, which: str) -> Path:
        """`best` is the last one until an evaluation has finished."""
        if which not in ("best", "last"):
            raise ConfigError(f"checkpoint: expected best or last, not {which!r}")
        for path in (self.checkpoint(which), self.checkpoint("last")):
            if path.exists():
                return path
        raise ConfigError(f"{self.path} holds no checkpoint")

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def latest_report(self) -> dict[str, Any] | None:
        """The summary, or else the last whole line of the metrics."""
        if self.summary.exists():
            return dict(json.loads(self.summary.read_bytes()))
        if not self.metrics.exists():
            return None
        with self.metrics.open("rb") as file:
            file.seek(max(0, self.metrics.stat().st_size - _TAIL_BYTES))
            whole_lines = file.read().split(b"\n")[:-1]
        return dict(json.loads(whole_lines[-1])) if whole_lines else None

    def _expect_run(self) -> None:
        if not self.config.is_file():
            raise ConfigError(f"{self.path} is not a run directory: it has no config.yaml")


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write the run directory {folder}: {error.strerror}") from None
