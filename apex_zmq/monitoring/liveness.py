"""Tracks a run's dead processes: those that fell silent, and were not replaced."""

import time
from dataclasses import dataclass
from typing import Any

from apex_zmq.monitoring.activity import describe_role
from apex_zmq.transport.records import Status

_MOST_DEAD = 16


@dataclass
class _Record:
    status: Status
    first_heard: float
    last_heard: float
    has_replaced: bool = False


class Liveness:
    def __init__(self) -> None:
        self._living: dict[str, _Record] = {}
        self._dead: dict[str, _Record] = {}

    def record(self, statuses: list[Status]) -> None:
        now, before, self._living = time.monotonic(), self._living, {}
        for status in statuses:
            record = before.pop(status.id, None) or self._dead.pop(status.id, None)
            record = self._living[status.id] = record or _Record(status, now, now)
            if status.seconds > record.status.seconds:
                record.status, record.last_heard = status, now
        self._dead |= {name: record for name, record in before.items() if not record.status.left}
        for name, dead in [*self._dead.items()]:
            if self._find_successor(dead) or len(self._dead) > _MOST_DEAD:
                del self._dead[name]

    def dead(self) -> list[dict[str, Any]]:
        roles = (describe_role(record.status) for record in self._dead.values())
        return [{key: role[key] for key in ("name", "role", "host", "pid")} for role in roles]

    def _find_successor(self, dead: _Record) -> bool:
        """Returns whether a new process replaces `dead`. An actor's must be on the same host."""
        for record in self._living.values():
            new, old = record.status, dead.status
            fits = new.role == old.role and (new.host == old.host or old.role != "actor")
            if fits and not record.has_replaced and record.first_heard >= dead.last_heard:
                record.has_replaced = True
                return True
        return False
