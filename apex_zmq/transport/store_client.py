"""Reads and writes typed records in a run's store: Redis, or a folder. An outage raises nothing."""

import logging
import math
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from apex_zmq.errors import ConfigError
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import MessageError, ProtocolError, decode, encode
from apex_zmq.transport.file_store import FileStore
from apex_zmq.transport.keys import Key, fingerprint_of
from apex_zmq.transport.records import LIVE_SECONDS, LearnerHeartbeat, Record, Status
from apex_zmq.transport.redis_store import RedisStore
from apex_zmq.transport.signatures import is_authentic, open_envelope, sign
from apex_zmq.transport.store import Store, StoreError

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Record)
T = TypeVar("T")

_MOST_REMEMBERED = 4096  # refused values, so that one that is read again counts once
_RETRY_SECONDS = 0.25
_TROUBLE_SECONDS = 4.0  # longer than a call's time-out, so that a hung store is trouble throughout


class StoreClient:
    """Reads and writes one run's records. Threads may share one client.

    While the store fails, reads find nothing, writes are lost, and `trouble` says why. With a key,
    the client signs what it writes, and ignores and counts the records that lack that signature.
    """

    def __init__(self, url: str, run: str, key: Key | None = None) -> None:
        self.backend: Store = (
            FileStore(Path(unquote(url.removeprefix("file://"))), run)
            if url.startswith("file://")
            else RedisStore(url, run)
        )
        self.run = run
        self.key = key
        self.records_refused = 0
        self._refused: set[tuple[str, int]] = set()
        self._counting = threading.Lock()
        self._warning_due = Every(10.0)
        self._failed_at = -math.inf
        self._failure = ""
        # The text of `trouble` changes only rarely, since a role logs only a reason that lasts.
        self._reword_due = Every(2.0)
        self._complaints: set[str] = set()

    @property
    def trouble(self) -> str:
        recent = time.monotonic() - self._failed_at < _TROUBLE_SECONDS
        return f"{self.backend.name} ({self._failure})" if recent else ""

    def post(self, record: Record, topic: object = "") -> bool:
        """Writes a record under its type and `topic`, and returns whether it could."""

        def put() -> bool:
            place = f"{record.key}:{topic}"
            self.backend.put(place, self._encode(record, place), record.ttl_seconds)
            return True

        return bool(self._call(put))

    def post_all(self, records: Mapping[str, Record]) -> bool:
        """Writes small records of one type, each under its topic. Returns whether it could."""

        def put() -> bool:
            placed = {f"{each.key}:{topic}": each for topic, each in records.items()}
            values = {place: self._encode(each, place) for place, each in placed.items()}
            self.backend.put_all(values, next(iter(records.values())).ttl_seconds)
            return True

        return not records or bool(self._call(put))

    def read(self, kind: type[N], topic: object = "", *, run_id: str | None = None) -> N | None:
        """Reads a record. If `run_id` is given, a record of another run counts as missing."""
        place = f"{kind.key}:{topic}"
        record = self._decode(kind, self._call(lambda: self.backend.get(place)), place)
        return record if record and run_id in (None, record.run_id) else None

    def remove(self, kind: type[Record], topic: object = "") -> None:
        self._call(lambda: self.backend.delete(f"{kind.key}:{topic}"))

    def enlist(self, record: Record, member: str) -> None:
        data = self._encode(record, record.key)
        self._call(lambda: self.backend.enlist(record.key, member, data, record.ttl_seconds))

    def members(self, kind: type[N]) -> list[N]:
        values = self._call(lambda: self.backend.members(kind.key)) or []
        return [record for value in values if (record := self._decode(kind, value, kind.key))]

    def post_status(self, status: Status) -> None:
        self.enlist(status.model_copy(update={"records_refused": self.records_refused}), status.id)

    def statuses(self) -> list[Status]:
        return self.members(Status)

    def other_keys(self, kind: type[N], is_wanted: Callable[[N], bool] = bool) -> list[str]:
        """Returns the key fingerprint of each record of this kind that is not signed with our key.

        An unsigned record gives "". Nothing is verified, so use these only to explain a wrong
        --key-file.
        """
        if kind is Status:
            values = self._call(lambda: self.backend.members(kind.key)) or []
        else:
            value = self._call(lambda: self.backend.get(f"{kind.key}:"))
            values = [value] if value else []
        found = []
        for envelope in map(open_envelope, values):
            with suppress(MessageError):
                is_other = envelope.fingerprint != fingerprint_of(self.key)
                if is_other and is_wanted(decode(kind, envelope.message)):
                    found.append(envelope.fingerprint)
        return found

    def claim(self, name: str, owner: str) -> bool | None:
        """Takes a lease (an expiring lock). Returns False if another has it, None in an outage."""
        return self._call(lambda: self.backend.claim(f"lease:{name}", owner.encode(), LIVE_SECONDS))

    def delete_claim(self, name: str) -> None:
        self._call(lambda: self.backend.delete(f"lease:{name}"))

    def evict(self, name: str) -> None:
        """Deletes a lock that no living process holds, and counts it as a forged record."""
        self.delete_claim(name)
        self._refuse(f"lease:{name}", str(time.monotonic()).encode())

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

    def _encode(self, record: Record, place: str) -> bytes:
        return sign(self.key, self.run, place, encode(record))

    def _refuse(self, place: str, data: bytes) -> None:
        seen = (place, zlib.crc32(data))
        with self._counting:
            if seen in self._refused:
                return
            if len(self._refused) >= _MOST_REMEMBERED:
                self._refused.clear()
            self._refused.add(seen)
            self.records_refused += 1
        if self._warning_due():
            log.warning(
                "ignoring %r in %s, which is not signed with this role's key (%d so far)",
                *(place.rstrip(":"), self.backend.name, self.records_refused),
            )

    def _decode(self, kind: type[N], data: bytes | None, place: str) -> N | None:
        if data is None:
            return None
        if not is_authentic(envelope := open_envelope(data), self.key, self.run, place):
            if self.key:
                self._refuse(place, data)
            return None
        try:
            return decode(kind, envelope.message)
        except MessageError as error:
            # A heartbeat shows that the learner of that release is alive.
            if kind is LearnerHeartbeat and isinstance(error, ProtocolError):
                raise ConfigError(
                    f"the learner runs another release of apex-zmq: {error}"
                ) from None
            if kind.key not in self._complaints:
                self._complaints.add(kind.key)
                log.warning("ignoring a key in %s: %s", self.backend.name, error)
            return None
