"""Stores Optuna's journal of a study in the sweep's folder, or on the user's Redis."""

import json
import logging
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import redis
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend

from apex_zmq.errors import ConfigError
from apex_zmq.storage.json_lines import cut_torn_line
from apex_zmq.system.locks import Lock
from apex_zmq.transport.store import StoreError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
_KEYS_AT_ONCE = 1_000
_APPEND = """
redis.call('setnx', KEYS[1], -1)
redis.call('set', ARGV[1] .. redis.call('incr', KEYS[1]), ARGV[2])
"""


class RedisJournal(BaseJournalBackend):
    """A journal with one Redis key for each entry, and one for the number of the last entry.

    Optuna's own Redis journal would unpickle snapshots, and wait for ever for an evicted entry.
    This one raises StoreError if Redis is unreachable, or has lost entries that were read before.
    """

    def __init__(self, url: str, name: str) -> None:
        limits = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _TIMEOUT_SECONDS)
        self._redis: Any = redis.Redis.from_url(url, **limits)
        prefix = f"apex:{quote(name, safe='')}:study"
        self._counter, self._entry_prefix = f"{prefix}:log_number", f"{prefix}:log:"
        self._latest: dict[str, Any] | None = None  # the entry that was read last

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        """Yields the entries from this number on.

        A read from 0 cuts a damaged journal back to the entries before the damage. Each `sweep`
        process then adds the lost trials again from its own records.
        """
        try:
            entries, is_whole = self._read_from(max(log_number_from - 1, 0))
            if not (is_whole or log_number_from):
                log.warning("Redis has lost a part of the study, which is now rebuilt")
                self._redis.set(self._counter, len(entries) - 1)
        except redis.RedisError as error:
            raise StoreError(str(error)) from None
        if log_number_from and not (is_whole and entries and entries.pop(0) == self._latest):
            raise StoreError("it has lost the study")
        for self._latest in entries:
            yield self._latest

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        try:
            for entry in logs:
                self._redis.eval(_APPEND, 1, self._counter, self._entry_prefix, json.dumps(entry))
        except redis.exceptions.NoPermissionError:
            raise ConfigError(
                "a sweep's Redis user also needs the ACL rules +setnx +incr"
            ) from None
        except redis.RedisError as error:
            raise StoreError(str(error)) from None

    def _read_from(self, first: int) -> tuple[list[dict[str, Any]], bool]:
        """Returns the entries up to the first missing or damaged one, and whether all were read."""
        entries: list[dict[str, Any]] = []
        with suppress(TypeError, ValueError):
            numbers = range(first, int(self._redis.get(self._counter) or -1) + 1)
            for start in range(0, len(numbers), _KEYS_AT_ONCE):
                keys = [f"{self._entry_prefix}{n}" for n in numbers[start : start + _KEYS_AT_ONCE]]
                for text in self._redis.mget(keys):
                    entries.append(dict(json.loads(text)))
            return entries, True
        return entries, False


class _FileLock:
    """Replaces Optuna's file lock, which lasts for half a minute after its holder is killed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self) -> bool:
        self._lock = Lock(self._path, patience_seconds=float("inf"))
        return True

    def release(self) -> None:
        self._lock.close()


def file_journal(path: Path) -> BaseJournalBackend:
    lock: Any = _FileLock(path.with_suffix(".lock"))
    with closing(Lock(path.with_suffix(".lock"), patience_seconds=float("inf"))):
        cut_torn_line(path)
    return JournalFileBackend(str(path), lock)
