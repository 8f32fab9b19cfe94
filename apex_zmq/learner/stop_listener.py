"""Lets `stop` reach a learner that is still starting, and has no run id yet."""

import threading
from collections.abc import Callable

from apex_zmq.monitoring.activity import Activity
from apex_zmq.system.background import Background
from apex_zmq.transport.records import TICK_SECONDS, Stop
from apex_zmq.transport.store_client import StoreClient


class StopListener:
    """A thread posts the learner's status until it trains, and looks for a stop under its id."""

    def __init__(self, store: StoreClient, activity: Activity) -> None:
        self._store = store
        self._activity = activity
        self._stop_learner: Callable[[str], None] | None = None
        self._closing = threading.Event()
        self._thread = Background(self._listen)

    def hand_over(self, stop_learner: Callable[[str], None]) -> None:
        """From now on the learner posts its own status. A stop, also an earlier one, goes to it."""
        self._stop_learner = stop_learner

    def close(self) -> None:
        self._closing.set()
        if not self._stop_learner:
            self._thread.join()  # for its last status

    def _listen(self) -> None:
        store, stop = self._store, None
        while not self._closing.is_set():
            stop = stop or store.read(Stop, self._activity.id)
            if not self._stop_learner:
                store.post_status(self._activity.status(""))
            elif stop:
                self._stop_learner(stop.reason)
            self._closing.wait(TICK_SECONDS)
        if not self._stop_learner:
            store.post_status(self._activity.status("", left=True))
