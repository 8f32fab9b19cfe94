"""The learner's loader threads: they ask the replay over REQ, and keep a few batches ready."""

import queue
import threading
from collections import deque
from contextlib import closing, suppress

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.batches import BatchPipeline, Loaded, Priorities
from apex_zmq.learner.replay_client import ReplayClient
from apex_zmq.system.background import Background
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Backoff
from apex_zmq.transport.messages import Progress, ReplayCounts

_READY_BATCHES = 3
_WAIT_SECONDS = 0.05


class Prefetcher:
    def __init__(
        self, finder: ReplayFinder, run_id: str, pipeline: BatchPipeline, threads: int = 1
    ) -> None:
        self.waiting_for = "the replay"
        self.priorities: deque[Priorities] = deque()  # the learner appends; they go with a request
        self.news: deque[Progress | ReplayCounts] = deque()  # for the learner to take
        self._finder = finder
        self._run_id = run_id
        self._pipeline = pipeline
        self._queued = pipeline.layout.queued
        self._taken = threading.Event()
        self._ready: queue.Queue[Loaded] = queue.Queue(_READY_BATCHES)
        self._closing = threading.Event()
        self._threads = [Background(self._run) for _ in range(threads)]

    def get(self, seconds: float) -> Loaded | None:
        for thread in self._threads:
            thread.check()
        try:
            loaded = self._ready.get(timeout=seconds)
        except queue.Empty:
            return None
        self._taken.set()
        return loaded

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        backoff, is_asked = Backoff(0.02), False
        with torch_threads(1), closing(ReplayClient(self._finder, self._run_id)) as shards:
            while not self._closing.is_set():
                is_asked = is_asked or self._ask(shards)
                if not is_asked or (replies := shards.replies()) is None:
                    self.waiting_for = shards.awaited
                    continue
                for reply in replies:
                    self.news.extend([*reply.progress, reply.counts] if reply.counts else [])
                batch, is_asked = self._pipeline.sampler.gather(replies), False
                if isinstance(batch, Sample):
                    self.waiting_for = "its loader"
                    # The replay gathers the next batch while we unpack this one.
                    is_asked = not self._queued and self._ask(shards)
                    self._pass_on(batch)
                    backoff.reset()
                elif batch or not replies:
                    self.waiting_for = batch if replies else shards.awaited
                    self._closing.wait(backoff.next_seconds())

    def _ask(self, shards: ReplayClient) -> bool:
        """Priorities for a shard that has died are not missed."""
        if not (names := shards.connected()):
            return False
        priorities = []
        with suppress(IndexError):
            while True:
                priorities.append(self.priorities.popleft())
        shards.ask(
            self._pipeline.sampler.make_requests(
                self._pipeline.request(self._run_id, priorities), names
            )
        )
        return True

    def _pass_on(self, sample: Sample) -> None:
        """A queue's items age while they wait here, so only one batch of them is kept ready."""
        self._taken.clear()
        loaded = self._pipeline.load(sample)
        while not self._closing.is_set():
            with suppress(queue.Full):
                self._ready.put(loaded, timeout=_WAIT_SECONDS)
                break
        while self._queued and not (self._taken.wait(_WAIT_SECONDS) or self._closing.is_set()):
            pass
