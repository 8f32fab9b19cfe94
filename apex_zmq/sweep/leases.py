"""Leases say which `sweep` command runs which trial. Those of a killed command soon expire."""

import threading
import uuid

from apex_zmq.system.background import Background
from apex_zmq.transport.records import LIVE_SECONDS
from apex_zmq.transport.store_client import StoreClient


class Leases:
    """A thread renews them, so that a slow step of the main loop loses none."""

    def __init__(self, store: StoreClient) -> None:
        self._store = store
        self._owner = uuid.uuid4().hex
        self._held: set[str] = set()
        self._changing = threading.Lock()
        self._closing = threading.Event()
        self._thread = Background(self._renew)

    def take(self, name: str) -> bool:
        with self._changing:
            if is_taken := bool(self._store.claim(name, self._owner)):
                self._held.add(name)
        return is_taken

    def holds(self, name: str) -> bool:
        """Returns False once another command has taken it, as after a pause of this one."""
        self._thread.check()
        return name in self._held

    def release(self, name: str) -> None:
        with self._changing:
            self._held.discard(name)
            self._store.release(name, self._owner)

    def close(self) -> None:
        self._closing.set()
        for name in [*self._held]:
            self.release(name)

    def _renew(self) -> None:
        while not self._closing.wait(LIVE_SECONDS / 8):
            with self._changing:
                self._held = {
                    n for n in self._held if self._store.claim(n, self._owner) is not False
                }
