"""Polls for an actor's parameters and assignment, so that stepping never waits for the network."""

import threading
from typing import Any

from apex_zmq.actor.weight_cache import WeightCache
from apex_zmq.self_play.exchange import fetch_pool
from apex_zmq.self_play.pool import Members
from apex_zmq.system.background import Background
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import (
    ActorAssignment,
    AssignmentRecord,
    LearnerHeartbeat,
    Parameters,
)
from apex_zmq.transport.store_client import StoreClient


class ParameterClient:
    def __init__(
        self,
        store: StoreClient,
        run_id: str,
        role_id: str,
        poll_seconds: float,
        weight_cache: str | None,
        *,
        with_pool: bool = False,
    ) -> None:
        self.parameters: Parameters | None = None
        self.assignment: ActorAssignment | None = None
        self.run_env_steps = 0
        self.env_kwargs: dict[str, Any] = {}  # the curriculum's
        self.pool: Members = ()  # of self-play
        self._with_pool = with_pool
        self._store = store
        self._run_id = run_id
        self._role_id = role_id
        self._poll_seconds = poll_seconds
        self._weight_cache = WeightCache(store, run_id, weight_cache)
        self._closing = threading.Event()
        self._fetching = threading.Lock()
        self.thread = Background(self._poll)

    def close(self) -> None:
        self._closing.set()

    def has_version(self, version: int) -> bool:
        """Looks in the store at once if the parameters at hand are older."""
        if self._version < version:
            self._fetch(fresh_seconds=0)
        return self._version >= version

    @property
    def _version(self) -> int:
        return self.parameters.version if self.parameters else -1

    def _fetch(self, fresh_seconds: float) -> None:
        if not self._fetching.acquire(blocking=False):
            return
        try:
            if beat := self._store.read(LearnerHeartbeat, run_id=self._run_id):
                self.run_env_steps, self.env_kwargs = beat.env_steps, beat.env_kwargs
                if self._version < beat.version:
                    fetched = self._weight_cache.fetch(self._version, beat.version, fresh_seconds)
                    self.parameters = fetched or self.parameters
        finally:
            self._fetching.release()

    def _poll(self) -> None:
        assignment_record_due, pool_due = Every(1.0), Every(1.0)
        while not self._closing.is_set():
            self._fetch(self._poll_seconds)
            if (self.assignment is None or assignment_record_due()) and (
                assignment_record := self._store.read(
                    AssignmentRecord, self._role_id, run_id=self._run_id
                )
            ):
                self.assignment = assignment_record.assignment
            if self._with_pool and pool_due():
                self.pool = fetch_pool(self._store, self._run_id, self.pool)
            starting = self.assignment is None or self.parameters is None
            self._closing.wait(0.02 if starting else self._poll_seconds)
