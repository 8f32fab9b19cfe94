"""Where Optuna's journal lies: in the sweep's folder, or on the user's Redis."""

import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import redis
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend, JournalRedisBackend

from apex_zmq.errors import ConfigError
from apex_zmq.storage.run_dir import cut_torn_line
from apex_zmq.system.locks import Lock
from apex_zmq.transport.store import StoreError

_TIMEOUT_SECONDS = 5


class RedisJournal(BaseJournalBackend):
    """Optuna's Redis journal without its snapshots, which Optuna would unpickle.

    It raises StoreError when Redis is away, or has lost the journal.
    """

    def __init__(self, url: str, name: str) -> None:
        limits = f"socket_timeout={_TIMEOUT_SECONDS}&socket_connect_timeout={_TIMEOUT_SECONDS}"
        url = f"{url}{'&' if '?' in url else '?'}{limits}"
        with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
            self._journal = JournalRedisBackend(url, prefix=f"apex:{quote(name, safe='')}:study")
        self._latest: dict[str, Any] | None = None  # the entry that was read last

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        try:
            entries = [*self._journal.read_logs(max(log_number_from - 1, 0))]
        except redis.RedisError as error:
            raise StoreError(str(error)) from None
        if log_number_from and (entries.pop(0) if entries else None) != self._latest:
            raise StoreError("it has lost the study")
        for self._latest in entries:
            yield self._latest

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        try:
            self._journal.append_logs(logs)
        except redis.exceptions.NoPermissionError:
            raise ConfigError(
                "a sweep's Redis user also needs the ACL rules +setnx +incr"
            ) from None
        except redis.RedisError as error:
            raise StoreError(str(error)) from None


class _FileLock:
    """Optuna's own lock would stay behind for half a minute when its holder is killed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self) -> bool:
        self._lock = Lock(self._path, patience_seconds=float("inf"))
        return True

    def release(self) -> None:
        self._lock.close()


def file_journal(path: Path) -> BaseJournalBackend:
    lock: Any = _FileLock(path.with_suffix(".lock"))
    lock.acquire()
    try:
        cut_torn_line(path)
    finally:
        lock.release()
    return JournalFileBackend(str(path), lock)
