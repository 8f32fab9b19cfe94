"""Polls Redis on a thread for new weights and the run's state, so that an actor never waits."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from apex_zmq.actor.weight_cache import WeightCache
from apex_zmq.config.variables import expect_consent, variables_in
from apex_zmq.system.background import Background
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import (
    ActorAssignment,
    AssignmentRecord,
    LearnerHeartbeat,
    Parameters,
)
from apex_zmq.transport.store_client import StoreClient

_POLLS_A_SECOND = 1_000  # of all actors; in a large run each polls less often
# The thread rests for twice as long as a fetch took, so that weights do not fill a slow link.
_REST, _MOST_REST_SECONDS = 2, 10.0


class ParameterClient:
    def __init__(
        self,
        store: StoreClient,
        run_id: str,
        role_id: str,
        poll_seconds: float,
        weight_cache: str | None,
        *,
        each_second: Callable[[], None] = lambda: None,
        variables: Collection[str] = (),
    ) -> None:
        """Starts the polling thread, which also calls `each_second`.

        `variables` names the shell environment variables that the actor's config uses. The
        learner's curriculum may use those; any other needs the user's consent.
        """
        self._variables = {*variables}
        self.parameters: Parameters | None = None
        self.assignment: ActorAssignment | None = None
        self.run_env_steps = 0
        self.env_kwargs: dict[str, Any] = {}  # the curriculum's
        self._each_second = each_second
        self._store = store
        self._run_id = run_id
        self._role_id = role_id
        self._poll_seconds = poll_seconds
        self._actors = 0  # in the run
        self._weight_cache = WeightCache(store, run_id, weight_cache)
        self._closing = threading.Event()
        self._fetching = threading.Lock()
        self.thread = Background(self._poll)

    def close(self) -> None:
        self._closing.set()

    def has_version(self, version: int) -> bool:
        """Returns whether the weights are at least at `version`, after a fetch if they were not."""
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
            if not (beat := self._store.read(LearnerHeartbeat, run_id=self._run_id)):
                return
            # Counts and versions never fall, even if someone posts an earlier record again.
            if beat.env_steps >= self.run_env_steps:
                self._follow(beat)
            if self._version < beat.version:
                fetched = self._weight_cache.fetch(self._version, beat.version, fresh_seconds)
                if fetched and fetched.version > self._version:
                    self.parameters = fetched
        finally:
            self._fetching.release()

    def _follow(self, beat: LearnerHeartbeat) -> None:
        if beat.env_kwargs != self.env_kwargs:
            named = variables_in({"kwargs": beat.env_kwargs}) - self._variables
            expect_consent(named, "the learner's curriculum", "Give a config that names it")
        self.run_env_steps, self.env_kwargs = beat.env_steps, beat.env_kwargs
        self._actors = beat.actors

    def _poll(self) -> None:
        assignment_due, callback_due = Every(1.0), Every(1.0)
        while not self._closing.is_set():
            began = time.monotonic()
            self._fetch(self._poll_seconds)
            rest = min(_REST * (time.monotonic() - began), _MOST_REST_SECONDS)
            if self.assignment is None or assignment_due():
                record = self._store.read(AssignmentRecord, self._role_id, run_id=self._run_id)
                self.assignment = record.assignment if record else self.assignment
            if callback_due():
                self._each_second()
            starting = self.assignment is None or self.parameters is None
            seconds = max(self._poll_seconds, self._actors / _POLLS_A_SECOND, rest)
            self._closing.wait(0.02 if starting else seconds)
