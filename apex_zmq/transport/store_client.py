"""The store as roles use it: typed records, and no exception when the store is away."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from apex_zmq.errors import ConfigError
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import MessageError, ProtocolError, decode, encode
from apex_zmq.transport.file_store import FileStore
from apex_zmq.transport.records import LIVE_SECONDS, LearnerHeartbeat, Record, Status
from apex_zmq.transport.redis_store import RedisStore
from apex_zmq.transport.store import Store, StoreError

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Record)
T = TypeVar("T")

_RETRY_SECONDS = 0.25
_TROUBLE_SECONDS = 4.0  # longer than a call's time-out, so that a hung store is trouble throughout


class StoreClient:
    """While the store fails, reads find nothing, writes are lost, and `trouble` says why.

    Threads may share one client.
    """

    def __init__(self, url: str, run: str) -> None:
        self.backend: Store = (
            FileStore(Path(unquote(url.removeprefix("file://"))), run)
            if url.startswith("file://")
            else RedisStore(url, run)
        )
        self.run = run
        self._failed_at = -math.inf
        self._failure = ""
        # Calls meet one fault in different words, and a wait is logged only once its reason lasts.
        self._reword_due = Every(2.0)
        self._complaints: set[str] = set()

    @property
    def trouble(self) -> str:
        recent = time.monotonic() - self._failed_at < _TROUBLE_SECONDS
        return f"{self.backend.name} ({self._failure})" if recent else ""

    def post(self, record: Record, topic: object = "") -> bool:
        """Returns whether it was written. `topic` keeps apart records of one kind."""

        def put() -> bool:
            self.backend.put(f"{record.key}:{topic}", encode(record), record.ttl_seconds)
            return True

        return bool(self._call(put))

    def post_all(self, records: Mapping[str, Record]) -> bool:
        """Posts several small records of one kind, by their topics."""

        def put() -> bool:
            values = {f"{each.key}:{topic}": encode(each) for topic, each in records.items()}
            self.backend.put_all(values, next(iter(records.values())).ttl_seconds)
            return True

        return not records or bool(self._call(put))

    def read(self, kind: type[N], topic: object = "", *, run_id: str | None = None) -> N | None:
        """Reads a record. With `run_id`, one of another run counts as missing."""
        record = self._decode(kind, self._call(lambda: self.backend.get(f"{kind.key}:{topic}")))
        return record if record and run_id in (None, record.run_id) else None

    def remove(self, kind: type[Record], topic: object = "") -> None:
        self._call(lambda: self.backend.delete(f"{kind.key}:{topic}"))

    def enlist(self, record: Record, member: str) -> None:
        data = encode(record)
        self._call(lambda: self.backend.enlist(record.key, member, data, record.ttl_seconds))

    def members(self, kind: type[N]) -> list[N]:
        values = self._call(lambda: self.backend.members(kind.key)) or []
        return [record for value in values if (record := self._decode(kind, value))]

    def post_status(self, status: Status) -> None:
        self.enlist(status, status.id)

    def statuses(self) -> list[Status]:
        return self.members(Status)

    def claim(self, role: str, owner: str) -> bool | None:
        """Takes or renews the lease on a role that a run has once.

        Returns None if the store is away.
        """
        return self._call(lambda: self.backend.claim(f"lease:{role}", owner.encode(), LIVE_SECONDS))

    def release(self, role: str, owner: str) -> None:
        if self.claim(role, owner):
            self._call(lambda: self.backend.delete(f"lease:{role}"))

    def _call(self, function: Callable[[], T]) -> T | None:
        if time.monotonic() - self._failed_at < _RETRY_SECONDS:
            return None
        try:
            return function()
        except StoreError as error:
            self._failed_at = time.monotonic()
            if self._reword_due():
                self._failure = str(error)
            return None

    def _decode(self, kind: type[N], data: bytes | None) -> N | None:
        if data is None:
            return None
        try:
            return decode(kind, data)
        except MessageError as error:
            if kind is LearnerHeartbeat and isinstance(
                error, ProtocolError
            ):  # so that learner is alive
                raise ConfigError(
                    f"the learner runs another release of apex-zmq: {error}"
                ) from None
            if kind.key not in self._complaints:
                self._complaints.add(kind.key)
                log.warning("ignoring a key in %s: %s", self.backend.name, error)
            return None
