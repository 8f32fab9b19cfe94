"""A run directory: where its files lie, and who may write them."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from apex_zmq.config.load import Source, load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.system.files import remove_drafts, write_atomically
from apex_zmq.system.locks import FolderLock, LockFile, is_locked

VERSION = 1  # of the metrics' lines and the summary

_TAIL_BYTES = 1 << 22
_LOOK_SECONDS = 0.5  # that `status` may hold a lock to see whether it is free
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
        self.store = self.path / "store"  # the embedded one, while the run lasts
        self.stop_request = self.path / "stop"
        self._starting = self.path / "apex-zmq.starting"

    @classmethod
    def choose(cls, path: str | os.PathLike[str] | None, source: Source | None) -> "RunDirectory":
        """Returns the run directory. Without a path, it is a new folder under `runs/`."""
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
        with self._holding(self.path, _LOOK_SECONDS):
            self.expect_no_run()
            with _writing(self.path):
                write_atomically(self.config, config_text)
                self._make_folders()
            yield

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Marks the run as about to be reopened, so that a `stop` in the meantime counts."""
        with _writing(self.path):
            if not self.is_starting():
                self.stop_request.unlink(missing_ok=True)  # it was meant for an earlier command
            try:
                marker = LockFile(self._starting, _LOOK_SECONDS)
            except BlockingIOError:
                raise self._in_use() from None
        with closing(marker):
            yield

    @contextmanager
    def reopen(self, config_text: bytes) -> Iterator[None]:
        """Resumes the run, and marks it as running."""
        with self._holding(self.path, _LOOK_SECONDS):
            with _writing(self.path):
                self._make_folders()
            with self.writing(), _writing(self.path):
                if config_text != self.config.read_bytes():
                    write_atomically(self.config, config_text)
                shutil.rmtree(self.store, ignore_errors=True)
                if not self.is_starting():
                    self.stop_request.unlink(missing_ok=True)
                self.tidy()
            yield

    def writing(self) -> AbstractContextManager[None]:
        """Locks the directory for the learner of a `train`, which may outlive that command for
        seconds.
        """
        return self._holding(self.checkpoints, _ORPHAN_SECONDS)

    def tidy(self) -> None:
        """Removes the summary from before a resume, and what a crash left half written."""
        self.summary.unlink(missing_ok=True)
        remove_drafts(self.path)
        remove_drafts(self.checkpoints)
        remove_drafts(self.pool)
        for path in (self.metrics, self.evaluations):
            cut_torn_line(path)

    def expect_no_run(self) -> None:
        records = (self.config, self.metrics, self.evaluations, self.provenance, self.summary)
        for path in (*records, self.curriculum, self.checkpoints, self.store, self.stop_request):
            if path.exists():
                raise ConfigError(
                    f"{self.path} already holds a run ({path.name}); pick another --run-dir, or "
                    "add --resume"
                )

    def expect_idle(self) -> None:
        if self.is_running():
            raise self._in_use()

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

    def take_stop_request(self) -> str:
        """Returns the reason for which the run was asked to stop, or an empty string.

        A callback's request is removed, so that a later `stop` can cut the last evaluation short.
        """
        if not self.stop_request.exists():
            return ""
        if (reason := self.stop_request.read_bytes()) != b"callback":
            return "pruned" if reason == b"pruned" else "stopped"
        self.stop_request.unlink()
        return "callback"

    def checkpoints_for(self, which: str | int) -> list[Path]:
        """Returns the checkpoints to try, in order.

        So `best` is the last until an evaluation has finished. A number is that of the
        steps at which `checkpoint.keep_every_steps` kept one.
        """
        if isinstance(which, str) and which in _FALLBACKS:
            return [path for path in map(self.checkpoint, _FALLBACKS[which]) if path.exists()]
        try:
            steps = float(which)
        except (TypeError, ValueError):
            raise ConfigError(
                f"checkpoint: expected best, last, previous or a number of steps, not {which!r}"
            ) from None
        if steps not in (kept := self.kept_steps()):
            shown = (
                [*map(str, kept)] if len(kept) < 13 else [*map(str, kept[:9]), "...", str(kept[-1])]
            )
            others = f"it has {', '.join(shown)}" if kept else "set checkpoint.keep_every_steps"
            raise ConfigError(f"{self.path} kept no checkpoint at {which} steps; {others}")
        return [self.checkpoint(f"step-{int(steps)}")]

    def kept_steps(self) -> list[int]:
        names = (path.stem[5:] for path in self.checkpoints.glob("step-*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.summary.read_bytes()))
        return None

    def latest_report(self) -> dict[str, Any] | None:
        """Returns the summary, or else the last whole line of the metrics."""
        return self.read_summary() or next(_reports(reversed(self._tail()[:-1])), None)

    def spread_reports(self, count: int) -> list[dict[str, Any]]:
        """Returns about so many lines of the metrics, from the first to the last, whatever the
        file's size.
        """
        if not self.metrics.exists():
            return []
        lines, step = [], self.metrics.stat().st_size // count
        with self.metrics.open("rb") as file:
            while (line := file.readline()).endswith(b"\n"):
                lines.append(line)
                if step > 2 * len(line):
                    file.seek(step - 2 * len(line), os.SEEK_CUR)
                    file.readline()
        return [
            *_reports(
                [*lines, *(line for line in self._tail()[-2:-1] if line + b"\n" not in lines[-1:])]
            )
        ]

    def earlier_seconds(self) -> float:
        return float((self.latest_report() or {}).get("wall_seconds", 0))

    def has_trained(self) -> bool:
        return bool((self.latest_report() or {}).get("updates"))

    def _tail(self) -> list[bytes]:
        """Returns the last lines of the metrics.

        The very last is what follows the final line end.
        """
        if not self.metrics.exists():
            return []
        with self.metrics.open("rb") as file:
            file.seek(max(0, self.metrics.stat().st_size - _TAIL_BYTES))
            return file.read().rsplit(b"\n", 10)

    def _make_folders(self) -> None:
        self.logs.mkdir(exist_ok=True)
        self.checkpoints.mkdir(exist_ok=True)

    @contextmanager
    def _holding(self, path: Path, patience_seconds: float) -> Iterator[None]:
        with _writing(self.path):
            try:
                lock = FolderLock(path, patience_seconds)
            except BlockingIOError:
                raise self._in_use() from None
        with closing(lock):
            yield

    def _in_use(self) -> ConfigError:
        return ConfigError(f"{self.path} already holds a run that has a learner; stop that first")

    def _expect_run(self) -> None:
        if not self.config.is_file():
            raise ConfigError(f"{self.path} is not a run directory: it has no config.yaml")


def cut_torn_line(path: Path) -> None:
    """Removes what follows the file's last line end, however long that is."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        end = size = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - _TAIL_BYTES))
            end = start + file.read(end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            os.truncate(path, end)


def _reports(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):  # a power cut can leave anything in the last ones
            yield dict(json.loads(line))


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write the run directory {folder}: {error.strerror}") from None
