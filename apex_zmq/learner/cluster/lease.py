"""Keeps a run to one learner, by a lease: a lock in Redis that expires unless it is renewed."""

import time
from collections.abc import Callable

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.monitoring.activity import Activity
from apex_zmq.system.background import Background
from apex_zmq.transport.challenges import Challenger
from apex_zmq.transport.leases import Leases
from apex_zmq.transport.records import LIVE_SECONDS, Stop
from apex_zmq.transport.store_client import StoreClient

_ROLE = "learner"


class Lease:
    def __init__(self, store: StoreClient) -> None:
        self.activity = Activity(_ROLE)
        self._store = store
        self._leases = Leases(store, self.activity.id)
        self._challenger = Challenger(store, self.activity.id)
        self._lost_at: float | None = None

    def acquire(self, give_up: Callable[[], bool]) -> bool:
        """Takes the lease once it is free. Raises ConfigError if a living learner keeps it."""
        store, deadline = self._store, time.monotonic() + LIVE_SECONDS + 1
        while not give_up():
            store.read(Stop)  # finds out whether the store is away
            # A store that has only just come back may have lost a living learner's lease.
            claimed = None if store.trouble else self._leases.take(_ROLE)
            if claimed:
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
        """Renews the lease, or raises RunError if another learner has taken it.

        Anyone who can write to Redis can put a name into the lease. So in a run with a secret key,
        the other learner must first prove that it is alive.
        """
        store = self._store
        if self._leases.take(_ROLE) is not False:
            self._lost_at = None
            return
        if not store.key or self._challenger.living_run_id():
            raise RunError(f"another learner took over run {store.run!r}")
        self._lost_at = self._lost_at or time.monotonic()
        if time.monotonic() - self._lost_at > LIVE_SECONDS + 1:
            store.evict(_ROLE)
            self._lost_at = None

    def close(self) -> None:
        Background(self._leases.close).join()  # a hung store must not hold up the exit
