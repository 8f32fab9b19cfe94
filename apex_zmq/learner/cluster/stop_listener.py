"""Lets the `stop` command reach a learner that is still starting, and has no run id yet."""

import threading
from collections.abc import Callable

from apex_zmq.monitoring.activity import Activity
from apex_zmq.system.background import Background
from apex_zmq.transport.records import TICK_SECONDS, Stop
from apex_zmq.transport.store_client import StoreClient


class StopListener:
    """A thread that posts the learner's status until training begins, and polls for `stop`."""

    def __init__(self, store: StoreClient, activity: Activity) -> None:
        self._store = store
        self._activity = activity
        self._stop_learner: Callable[[str], None] | None = None
        self._closing = threading.Event()
        self._thread = Background(self._listen)

    def hand_over(self, stop_learner: Callable[[str], None]) -> None:
        """Stops posting the status, and passes any stop request, past or future, to the learner."""
        self._stop_learner = stop_learner

    def close(self) -> None:
        self._closing.set()
        if not self._stop_learner:
            self._thread.join()  # so that its last status is posted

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
