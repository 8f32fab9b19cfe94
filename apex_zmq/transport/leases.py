"""A lease is a named lock in Redis, which expires unless the process that holds it renews it.

The learner holds one on its run, and a `sweep` command holds one on each trial that it runs.
"""

import threading

from apex_zmq.system.background import Background
from apex_zmq.transport.records import LIVE_SECONDS
from apex_zmq.transport.store_client import StoreClient


class Leases:
    """The leases of one owner. Each expires `LIVE_SECONDS` after it was last taken."""

    def __init__(self, store: StoreClient, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._held: set[str] = set()
        self._changing = threading.RLock()
        self._closing = threading.Event()
        self._renewer: Background | None = None

    def take(self, name: str) -> bool | None:
        """Takes or renews a lease. Returns False if another has it, and None if Redis is down."""
        with self._changing:
            is_taken = self._store.claim(name, self._owner)
            if is_taken:
                self._held.add(name)
            elif is_taken is False:
                self._held.discard(name)
        return is_taken

    def keep_renewing(self) -> None:
        """Starts a thread that renews the leases, so that a slow main loop loses none."""
        self._renewer = Background(self._renew)

    def holds(self, name: str) -> bool:
        """Returns whether the lease is still ours. Another may take it if this process stalls."""
        if self._renewer:
            self._renewer.check()
        return name in self._held

    def release(self, name: str) -> None:
        """Ends a lease, so that the next owner need not wait for it to expire."""
        with self._changing:
            if self.take(name):
                self._store.delete_claim(name)
            self._held.discard(name)

    def close(self) -> None:
        self._closing.set()
        for name in [*self._held]:
            self.release(name)

    def _renew(self) -> None:
        while not self._closing.wait(LIVE_SECONDS / 8):
            with self._changing:
                for name in [*self._held]:
                    self.take(name)
