"""The learner's loader thread: asks the replay over REQ, and keeps a few batches ready."""

import queue
import threading
from collections import deque
from contextlib import suppress

from apex_zmq.experience.sample import Sample
from apex_zmq.parts.feeder import Feeder, Loaded, Priorities
from apex_zmq.roles.background import Background
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.threads import torch_threads
from apex_zmq.timers import Backoff, Every
from apex_zmq.transport.codec import MessageError, decode, encode
from apex_zmq.transport.messages import Progress, ReplayCounts, Reply
from apex_zmq.transport.notices import TICK_SECONDS, ReplayAddress
from apex_zmq.transport.sockets import Requester

_READY_BATCHES = 3
_WAIT_SECONDS = 0.05


class Loader:
    def __init__(self, finder: ReplayFinder, run_id: str, feeder: Feeder) -> None:
        self.waiting_for = "the replay"
        self.priorities: deque[Priorities] = deque()  # the learner appends; they go with a request
        self.news: deque[Progress | ReplayCounts] = deque()  # for the learner to take
        self._finder = finder
        self._run_id = run_id
        self._feeder = feeder
        self._queued = feeder.layout.queued
        self._taken = threading.Event()
        self._ready: queue.Queue[Loaded] = queue.Queue(_READY_BATCHES)
        self._replay: ReplayAddress | None = None
        self._requester: Requester | None = None
        self._lookup_due = Every(TICK_SECONDS)
        self._closing = threading.Event()
        self._thread = Background(self._run)

    def get(self, seconds: float) -> Loaded | None:
        self._thread.check()
        try:
            loaded = self._ready.get(timeout=seconds)
        except queue.Empty:
            return None
        self._taken.set()
        return loaded

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        backoff = Backoff(0.02)
        try:
            with torch_threads(1):
                while not self._closing.is_set():
                    reply = self._receive()
                    if reply and reply.sample:
                        self._pass_on(reply.sample)
                        backoff.reset()
                    elif reply:
                        self._closing.wait(backoff.next_seconds())
                    else:
                        self._find_replay()
        finally:
            if self._requester:
                self._requester.close()

    def _pass_on(self, sample: Sample) -> None:
        """A queue's items age while they wait here, so only one batch of them is kept ready."""
        if not self._queued:
            self._ask()  # the replay gathers the next batch while we unpack this one
        self._taken.clear()
        self._deliver(self._feeder.load(sample))
        while self._queued and not (self._taken.wait(_WAIT_SECONDS) or self._closing.is_set()):
            pass

    def _ask(self) -> bool:
        """Returns whether a request is out. Priorities for a replay that dies are not missed."""
        if self._requester is None:
            self._closing.wait(_WAIT_SECONDS)
            return False
        if self._requester.expecting:
            return True
        priorities = [self.priorities.popleft() for _ in range(len(self.priorities))]
        request = encode(self._feeder.request(self._run_id, priorities))
        return self._requester.send(request, _WAIT_SECONDS)

    def _receive(self) -> Reply | None:
        data = self._requester.receive(_WAIT_SECONDS) if self._ask() and self._requester else None
        if data is None:
            address = self._replay.for_learner if self._replay else ""
            self.waiting_for = self._finder.awaited(address)
            return None
        try:
            reply = decode(Reply, data)
        except MessageError as error:
            self.waiting_for = f"a sound reply from the replay ({error})"
            return None
        self.waiting_for = reply.waiting_for or "its loader"
        self.news.extend([*reply.progress, reply.counts] if reply.counts else [])
        return reply

    def _deliver(self, loaded: Loaded) -> None:
        while not self._closing.is_set():
            with suppress(queue.Full):
                self._ready.put(loaded, timeout=_WAIT_SECONDS)
                return

    def _find_replay(self) -> None:
        if not self._lookup_due():
            return
        replay = self._finder.find(self._run_id)
        if replay and replay != self._replay:
            if self._requester:
                self._requester.close()
            self._replay, self._requester = replay, Requester(replay.for_learner, self._finder.key)
