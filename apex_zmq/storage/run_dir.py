"""A run directory: where its files lie, and who may write them."""

import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from apex_zmq.config.load import Source, load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.storage import authorship, json_lines
from apex_zmq.system.files import remove_drafts, write_atomically
from apex_zmq.system.locks import FolderLock, LockFile, is_locked

log = logging.getLogger(__name__)

VERSION = 1  # of the metrics' lines and the summary

_LOOK_SECONDS = 0.5  # to wait for a lock, since `status` takes it briefly to see if it is free
_ORPHAN_SECONDS = 10.0  # that the learner of a killed `train` may take to end
_FALLBACKS = {
    "best": ("best", "last", "previous"),
    "last": ("last", "previous"),
    "previous": ("previous",),
}


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.provenance = self.path / "provenance.json"
        self.curriculum = self.path / "curriculum.json"
        self.summary = self.path / "summary.json"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.pool = self.checkpoints / "pool"  # of self-play
        self.snapshots = self.path / "replay"
        self.logs = self.path / "logs"
        self.store = self.path / "store"  # the embedded store, while the run lasts
        self.stop_request = self.path / "stop"
        self.own_store = self.store / "run-default"
        self._starting = self.path / "apex-zmq.starting"

    @classmethod
    def choose(cls, path: str | os.PathLike[str] | None, source: Source | None) -> "RunDirectory":
        """Returns the run directory. Without a path, it is a new folder under `runs/`."""
        if path is not None:
            return cls(path)
        stem = Path(source).stem if isinstance(source, str | os.PathLike) else "run"
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        folder, numbers = Path("runs", name), itertools.count(2)
        with _writing(folder):
            folder.parent.mkdir(exist_ok=True)
            while True:
                with suppress(FileExistsError):
                    folder.mkdir()
                    return cls(folder)
                folder = folder.with_name(f"{name}-{next(numbers)}")

    @contextmanager
    def create(self, config_text: bytes) -> Iterator[None]:
        """Starts a run here, and marks it as running. Nothing of a user's is overwritten."""
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with self._holding(self.path, _LOOK_SECONDS):
            authorship.expect_no_run(self)
            with _writing(self.path):
                write_atomically(self.config, config_text)
                self._make_folders()
            yield

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Marks the run as about to be reopened, so that a `stop` in the meantime counts."""
        with _writing(self.path):
            if not self.is_starting():
                self.clear_stop_request()  # it was meant for an earlier command
        with self._holding(self._starting, _LOOK_SECONDS, LockFile):
            yield

    @contextmanager
    def reopen(self, config_text: bytes) -> Iterator[None]:
        """Resumes the run, and marks it as running."""
        with self._holding(self.path, _LOOK_SECONDS):
            with _writing(self.path):
                self._make_folders()
            with self.writing(), _writing(self.path):
                if config_text != self.config.read_bytes():
                    self._keep_edited_config()
                    write_atomically(self.config, config_text)
                self.remove_store()
                if not self.is_starting():
                    self.clear_stop_request()
                self.tidy()
            yield

    def writing(self) -> AbstractContextManager[None]:
        """Locks the checkpoints, after waiting for any learner that outlived a killed `train`."""
        return self._holding(self.checkpoints, _ORPHAN_SECONDS)

    def tidy(self) -> None:
        """Removes the summary from before a resume, and what a crash left half written."""
        self.summary.unlink(missing_ok=True)
        remove_drafts(self.path)
        remove_drafts(self.checkpoints)
        remove_drafts(self.pool)
        for path in (self.metrics, self.evaluations):
            json_lines.cut_torn_line(path)

    def remove_store(self) -> None:
        """Removes the files that stood in for Redis, and keeps any other files under store/."""
        if self.own_store.is_dir():
            shutil.rmtree(self.own_store, ignore_errors=True)
            with suppress(OSError):
                self.store.rmdir()

    @property
    def reserved(self) -> tuple[Path, ...]:
        """Returns the paths that a run may overwrite or remove."""
        records = (self.config, self.metrics, self.evaluations, self.provenance, self.summary)
        return (*records, self.curriculum, self.checkpoints, self.store, self.stop_request)

    def is_running(self) -> bool:
        self._expect_run()
        return FolderLock.is_held(self.path)

    def is_starting(self) -> bool:
        return is_locked(self._starting)

    def read_config(self) -> Config:
        self._expect_run()
        return load_config(self.config)

    def checkpoint(self, which: str) -> Path:
        return self.checkpoints / f"{which}.safetensors"

    def request_stop(self, reason: str) -> None:
        write_atomically(self.stop_request, reason.encode())

    def clear_stop_request(self) -> None:
        """Removes the file `stop`, unless its contents show that it is a user's own file."""
        if authorship.is_stop_request(self.stop_request):
            self.stop_request.unlink(missing_ok=True)

    def take_stop_request(self) -> str:
        """Returns the reason for which the run was asked to stop, or an empty string.

        A user callback's request is deleted, so that `stop` can still end the final evaluation.
        """
        if not self.stop_request.exists():
            return ""
        if (reason := self.stop_request.read_bytes()) != b"callback":
            return "pruned" if reason == b"pruned" else "stopped"
        self.stop_request.unlink()
        return "callback"

    def checkpoints_for(self, which: str | int) -> list[Path]:
        """Returns the checkpoints to try, in order.

        `best` falls back to `last` until an evaluation has chosen a best. A number means the
        checkpoint that `checkpoint.keep_every_steps` kept at that many steps.
        """
        if isinstance(which, str) and which in _FALLBACKS:
            return [path for path in map(self.checkpoint, _FALLBACKS[which]) if path.exists()]
        try:
            steps = float(which)
        except (TypeError, ValueError):
            raise ConfigError(
                f"checkpoint: expected best, last, previous or a number of steps, not {which!r}"
            ) from None
        files = self.checkpoints.glob("step-*.safetensors")
        names = (path.stem.removeprefix("step-") for path in files)
        kept = sorted(int(name) for name in names if name.isdecimal())
        if steps not in kept:
            shown = [*map(str, kept)]
            if len(shown) > 12:
                shown[9:-1] = ["..."]
            others = f"it has {', '.join(shown)}" if kept else "set checkpoint.keep_every_steps"
            raise ConfigError(f"{self.path} kept no checkpoint at {which} steps; {others}")
        return [self.checkpoint(f"step-{int(steps)}")]

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.summary.read_bytes()))
        return None

    def stop_reason(self) -> str:
        """Returns why the run ended, or "" if it is running or was killed."""
        return (self.read_summary() or {}).get("stop_reason", "")

    def latest_report(self) -> dict[str, Any] | None:
        """Returns the summary, or else the last whole line of the metrics."""
        return self.read_summary() or json_lines.read_last(self.metrics)

    def spread_reports(self, count: int) -> list[dict[str, Any]]:
        """Returns about `count` lines of the metrics, spread evenly from the first to the last."""
        return json_lines.read_spread(self.metrics, count)

    def earlier_seconds(self) -> float:
        """Returns for how long the run had trained before this resume."""
        return float((self.latest_report() or {}).get("wall_seconds", 0))

    def has_trained(self) -> bool:
        return bool((self.latest_report() or {}).get("updates"))

    def _keep_edited_config(self) -> None:
        """Keeps a copy of a config.yaml that a person has edited, before a resume rewrites it."""
        if not authorship.is_written_config(self.config):
            names = (self.path / f"config.edited-{number}.yaml" for number in itertools.count(1))
            copy = next(itertools.filterfalse(os.path.lexists, names))
            shutil.copy(self.config, copy)
            log.info("config.yaml is written anew; your edited one is kept as %s", copy.name)

    def _make_folders(self) -> None:
        self.logs.mkdir(exist_ok=True)
        self.checkpoints.mkdir(exist_ok=True)

    @contextmanager
    def _holding(
        self, path: Path, patience_seconds: float, kind: type[FolderLock | LockFile] = FolderLock
    ) -> Iterator[None]:
        with _writing(self.path):
            try:
                lock = kind(path, patience_seconds)
            except BlockingIOError:
                raise self.in_use_error() from None
        with closing(lock):
            yield

    def in_use_error(self) -> ConfigError:
        return ConfigError(f"{self.path} already holds a run that has a learner; stop that first")

    def _expect_run(self) -> None:
        if not self.config.is_file():
            raise ConfigError(f"{self.path} is not a run directory: it has no config.yaml")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write the run directory {folder}: {error.strerror}") from None
