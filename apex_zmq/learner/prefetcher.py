"""The learner's prefetch threads: they ask the replay over REQ, and keep batches ready."""

import queue
import threading
import time
from collections import deque
from contextlib import closing, suppress

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.batches import BatchPipeline, LoadedBatch, Priorities
from apex_zmq.learner.replay_client import ReplayClient
from apex_zmq.system.background import Background
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Backoff
from apex_zmq.transport.messages import Progress, ReplayCounts

_WAIT_SECONDS = 0.05


class Prefetcher:
    """It asks again once no more than one request's batches are left.

    A queue's items age while they wait here, so of those it keeps one fewer.
    """

    def __init__(
        self, finder: ReplayFinder, run_id: str, pipeline: BatchPipeline, threads: int = 1
    ) -> None:
        self.waiting_for = "the replay"
        self.priorities: deque[Priorities] = deque()  # the learner appends; they go with a request
        self.news: deque[Progress | ReplayCounts] = deque()  # for the learner to take
        self._finder = finder
        self._run_id = run_id
        self._pipeline = pipeline
        self._spare = 1 if pipeline.layout.rules.replays else -1
        self._refill_at = 0  # batches that are ready
        self._is_low = threading.Event()
        # Not a SimpleQueue: if a signal's handler outlasts its `get`'s timeout, it waits for ever.
        self._ready: queue.Queue[LoadedBatch] = queue.Queue()
        self._closing = threading.Event()
        self._threads = [Background(self._run) for _ in range(threads)]

    def get(self, seconds: float) -> LoadedBatch | None:
        for thread in self._threads:
            thread.check()
        try:
            loaded = self._ready.get(timeout=seconds)
        except queue.Empty:
            return None
        if self._ready.qsize() <= self._refill_at and not self._is_low.is_set():
            self._is_low.set()
        return loaded

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        backoff = Backoff(0.02)
        with torch_threads(1), closing(ReplayClient(self._finder, self._run_id)) as shards:
            while not self._closing.is_set():
                self._is_low.clear()
                if self._ready.qsize() > self._refill_at:
                    self._is_low.wait(_WAIT_SECONDS)
                elif isinstance(result := self._fetch(shards), Sample):
                    self.waiting_for = "its loader"
                    for loaded in self._pipeline.load(result):
                        self._ready.put(loaded)
                    backoff.reset()
                elif result:
                    self.waiting_for = result
                    self._closing.wait(backoff.next_seconds())

    def _fetch(self, shards: ReplayClient) -> Sample | str:
        """Makes one round of requests. Returns a sample, or what the learner waits for."""
        if not (names := shards.connected()):
            return shards.awaited
        priorities, pipeline = [], self._pipeline
        with suppress(IndexError):
            while True:
                priorities.append(self.priorities.popleft())
        request = pipeline.request(self._run_id, priorities, pipeline.depth.batches)
        self._refill_at, began = request.batches + self._spare, time.monotonic()
        shards.ask(pipeline.sampler.make_requests(request, names))
        while (replies := shards.replies()) is None:
            self.waiting_for = shards.awaited
            if self._closing.is_set():
                return ""
        for reply in replies:
            self.news.extend([*reply.progress, reply.counts] if reply.counts else [])
        if not replies:
            return shards.awaited
        if any(reply.sample for reply in replies):  # an empty reply is back much sooner
            pipeline.depth.record_round_trip(time.monotonic() - began)
        return pipeline.sampler.gather(replies)
