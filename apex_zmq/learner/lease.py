"""A run has one learner, or one learner group, which holds a lease and keeps renewing it."""

import time
from collections.abc import Callable

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.monitoring.activity import Activity
from apex_zmq.system.background import Background
from apex_zmq.transport.records import LIVE_SECONDS, Stop
from apex_zmq.transport.store_client import StoreClient

_ROLE = "learner"


class Lease:
    def __init__(self, store: StoreClient) -> None:
        self.activity = Activity(_ROLE)
        self._store = store
        self._held = False

    def acquire(self, give_up: Callable[[], bool]) -> bool:
        """Waits out a dead holder's lease, and refuses to join a living one."""
        store, deadline = self._store, time.monotonic() + LIVE_SECONDS + 1
        while not give_up():
            store.read(Stop)  # finds out whether the store is away
            # One that has only just come back may have lost a living holder's lease.
            claimed = None if store.trouble else store.claim(_ROLE, self.activity.id)
            if claimed:
                self._held = True
                return True
            if claimed is None:
                deadline = time.monotonic() + LIVE_SECONDS + 1
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"run {store.run!r} already has a learner; stop that one, or give "
                    "this run another name with --run"
                )
            self.activity.wait(store.trouble or "the last learner's lease to run out")
            time.sleep(0.1)
        return False

    def renew(self) -> None:
        if self._store.claim(_ROLE, self.activity.id) is False:
            raise RunError(f"another learner took over run {self._store.run!r}")

    def close(self) -> None:
        """Lets the next holder start at once."""
        if self._held:
            self._held = False
            Background(lambda: self._store.release(_ROLE, self.activity.id)).join()
