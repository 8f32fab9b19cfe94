"""Measures how much of its time a process works, and records what it waits for."""

import logging
import os
import socket
import time
import uuid
from typing import Any, NamedTuple

from apex_zmq.system import watchdog
from apex_zmq.transport.records import Status, WaitCause

log = logging.getLogger(__name__)

_SAY_AFTER_SECONDS = 1.0  # shorter waits are ordinary flow control
_SAY_AGAIN_SECONDS = 60.0


class _State(NamedTuple):
    reason: str  # empty while the role works
    cause: WaitCause | None
    since: float
    waited_before: float  # in seconds


class Activity:
    """Tracks one process. Its main thread calls `work` and `wait`; any thread may call `status`."""

    def __init__(self, role: str) -> None:
        self.id = f"{role}-{uuid.uuid4().hex[:12]}"
        self._role = role
        self._began = time.monotonic()
        self._cpu_before = time.process_time()
        self._state = _State("", None, self._began, 0.0)  # replaced whole, for other threads
        self._said: dict[str, float] = {}

    def work(self) -> None:
        self.wait("")

    def wait(self, reason: str, cause: WaitCause | None = None, *, quietly: bool = False) -> None:
        """Marks the process as waiting, and logs the reason once the wait has lasted a second."""
        watchdog.beat()
        now = time.monotonic()
        current, _, since, waited = self._state
        if reason != current:
            self._state = _State(reason, cause, now, waited + (now - since if current else 0))
        elif reason and not quietly and now - since >= _SAY_AFTER_SECONDS:
            self._said = {r: at for r, at in self._said.items() if now - at < _SAY_AGAIN_SECONDS}
            if reason not in self._said:
                self._said[reason] = now
                log.info("waiting for %s", reason)

    def status(self, run_id: str, **details: Any) -> Status:
        reason, cause, since, waited = self._state
        now = time.monotonic()
        return Status(
            run_id=run_id,
            id=self.id,
            role=self._role,
            host=socket.gethostname(),
            pid=os.getpid(),
            waiting_for=reason,
            wait_cause=cause,
            seconds=now - self._began,
            waited_seconds=waited + (now - since if reason else 0),
            cpu_seconds=time.process_time() - self._cpu_before,
            **details,
        )


def describe_role(status: Status, earlier: Status | None = None) -> dict[str, Any]:
    """Returns a process's metrics, with its shares of work, wait and CPU time since `earlier`."""
    seconds, waited, cpu = status.seconds, status.waited_seconds, status.cpu_seconds
    if earlier and earlier.seconds < seconds:
        seconds -= earlier.seconds
        waited -= earlier.waited_seconds
        cpu -= earlier.cpu_seconds
    wait_share = round(min(max(waited / seconds, 0.0), 1.0), 3)
    return {
        "name": f"actor-{status.progress.index}" if status.progress else status.role,
        "role": status.role,
        "host": status.host,
        "pid": status.pid,
        "waiting_for": status.waiting_for or None,
        "wait_cause": status.wait_cause,
        "work_share": round(1 - wait_share, 3),
        "wait_share": wait_share,
        "cpu_share": round(cpu / seconds, 3),
    }
