"""Writes weights to Redis on a thread of its own, so that large ones delay no other write."""

import threading

from apex_zmq.learner.learner import Learner
from apex_zmq.learner.snapshot import Snapshot
from apex_zmq.self_play.exchange import PoolPublisher
from apex_zmq.system.background import Background
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import LIVE_SECONDS, TICK_SECONDS, LearnerHeartbeat
from apex_zmq.transport.store_client import StoreClient


class Publisher:
    def __init__(self, store: StoreClient, run_id: str, learner: Learner) -> None:
        self._store = store
        self._run_id = run_id
        self._actors = learner.stats.actors
        self._curriculum = learner.curriculum
        self._snapshot = learner.snapshot()
        self._pool = PoolPublisher(learner.self_play, store, run_id)
        self._published: int | None = None
        self._wake = threading.Event()
        self._closing = False
        self.thread = Background(self._work)

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._wake.set()

    def post_beat(self) -> None:
        """Posts the learner's heartbeat. Any thread may call it."""
        if (version := self._published) is not None and not self._closing:
            beat = LearnerHeartbeat(
                run_id=self._run_id,
                version=version,
                env_steps=self._actors.env_steps,
                actors=len(self._actors.living),
                env_kwargs=self._curriculum.kwargs,
            )
            self._store.post(beat)

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self.thread.join()

    def _work(self) -> None:
        repeat_due = Every(LIVE_SECONDS)  # in case the store has lost the parameters
        while not self._closing:
            self._wake.clear()
            self._pool.publish()
            snapshot = self._snapshot
            stale = repeat_due() or snapshot.version != self._published
            if stale and self._store.post(snapshot.parameters(self._run_id)):
                self._published = snapshot.version
                self.post_beat()
            self._wake.wait(TICK_SECONDS)
