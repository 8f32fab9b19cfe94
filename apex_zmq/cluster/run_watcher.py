"""Lets the replay, the actors and the evaluator find a run, follow it, and learn of its end."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from apex_zmq.cluster.other_keys import KeyMismatch
from apex_zmq.errors import RunError
from apex_zmq.monitoring.activity import Activity
from apex_zmq.system.background import Background
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.timers import eager_at_first
from apex_zmq.transport.challenges import Challenger
from apex_zmq.transport.records import (
    LIVE_SECONDS,
    TICK_SECONDS,
    Announcement,
    LearnerHeartbeat,
    Stop,
)
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_STATUSES_A_SECOND = 250  # of all actors; in a large run each posts less often


class RunWatcher:
    """Posts this process's status to Redis, and reads the run's state from it, on a thread."""

    def __init__(
        self, store: StoreClient, role: str, interrupt: Interrupt, *, unseen: bool = False
    ) -> None:
        """Sets up a watcher for `role`, such as "actor". If `unseen`, it posts no status."""
        self._unseen = unseen
        self.store = store
        self.activity = Activity(role)
        self.details: dict[str, Any] = {}  # the role's own fields of its status
        self.beat: LearnerHeartbeat | None = None  # None while there is no learner
        self.stop: Stop | None = None
        self._interrupt = interrupt
        self._run_id = ""  # that the role has joined
        self.newest: Announcement | None = None
        self._closing = threading.Event()
        self._challenger = Challenger(store, self.activity.id)
        # The replay may hold steps worth keeping, so if the keys differ the learner exits.
        self._mismatch = KeyMismatch("the learner", store.key, is_fatal=role != "replay")

    def __enter__(self) -> Self:
        self._thread = Background(self._watch)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        if self.stop and not kind:
            if self.stop.failed:
                raise RunError(f"the run failed: {self.stop.reason}")
            log.info("the run has ended: %s", self.stop.reason)

    @property
    def ending(self) -> bool:
        self._thread.check()
        return self._interrupt.requested or self.stop is not None

    @property
    def following(self) -> bool:
        """Returns whether this process should go on with the run that it joined."""
        return not self.ending and self.newest is not None and self.newest.run_id == self._run_id

    def runs(self) -> Iterator[Announcement]:
        """Yields each run that a learner announces, until this process is told to end."""
        while not self.ending:
            run = self.newest
            if run is None:
                awaited = f"a learner of run {self.store.run!r} in {self.store.backend.name}"
                mismatch = self._mismatch.description
                self.pause(f"{awaited} ({mismatch})" if mismatch else awaited, 0.02)
                continue
            self.details = {}
            self._run_id = run.run_id
            self.activity.work()
            log.info("joined run %r: %s", self.store.run, run.config["env"]["id"])
            yield run

    def wait(self, reason: str, *, quietly: bool = False) -> None:
        """Reports this process as waiting for `reason`, or for Redis or the learner if down."""
        deeper = self.store.trouble or ("the learner" if self._run_id and not self.beat else "")
        self.activity.wait(deeper or reason, quietly=quietly and not deeper)

    def pause(self, reason: str, seconds: float, *, quietly: bool = False) -> None:
        self.wait(reason, quietly=quietly)
        time.sleep(seconds)

    def _watch(self) -> None:
        began = time.monotonic()
        while not self._closing.is_set():
            self._look()
            self._post_status()
            crowded = self.beat.actors / _STATUSES_A_SECOND if self.beat else 0
            tick = eager_at_first(TICK_SECONDS, began)
            self._closing.wait(min(max(tick, crowded), LIVE_SECONDS / 3))
        self._post_status(left=True)

    def _post_status(self, *, left: bool = False) -> None:
        if not self._unseen:
            self.store.post_status(self.activity.status(self._run_id, **self.details, left=left))

    def _look(self) -> None:
        newest_id = self.newest.run_id if self.newest else None
        stop = self.store.read(Stop)
        if stop and (stop.run_id == newest_id or self.activity.id in stop.role_ids):
            self.stop = stop
        if not (beat := self.store.read(LearnerHeartbeat)):
            self.beat = None
            self._mismatch.note_others(self.store.other_keys(LearnerHeartbeat))
            return
        self._mismatch.note_fit()
        is_new = beat.run_id != newest_id
        if is_new and self.store.key and self._challenger.living_run_id() != beat.run_id:
            self.beat = None
            return
        self.beat = beat
        if is_new and not (stop and stop.run_id == beat.run_id):
            self.newest = self.store.read(Announcement, run_id=beat.run_id) or self.newest
