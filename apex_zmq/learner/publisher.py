"""Publishes parameters on a thread of its own, since large ones must not hold up the lease."""

import threading

from apex_zmq.learner.learner import Learner, Snapshot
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
        self._pool, self._pool_publisher = learner.pool, PoolPublisher(store, run_id)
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
            steps, actors = self._actors.env_steps, len(self._actors.living)
            self._store.post(
                LearnerHeartbeat(
                    run_id=self._run_id,
                    version=version,
                    env_steps=steps,
                    actors=actors,
                    env_kwargs=self._curriculum.kwargs,
                )
            )

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self.thread.join()

    def _work(self) -> None:
        repeat_due = Every(LIVE_SECONDS)  # in case the store has lost them
        while not self._closing:
            self._wake.clear()
            if self._pool:
                self._pool_publisher.publish(self._pool.members)
            snapshot = self._snapshot
            stale = repeat_due() or snapshot.version != self._published
            if stale and self._store.post(snapshot.parameters(self._run_id)):
                self._published = snapshot.version
                self.post_beat()
            self._wake.wait(TICK_SECONDS)
