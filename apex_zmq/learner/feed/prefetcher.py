"""The learner's prefetch thread: it asks the replay over REQ, and keeps batches ready."""

import queue
import threading
import time
from collections import deque
from contextlib import closing, suppress

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.feed.batches import BatchPipeline, Priorities
from apex_zmq.learner.feed.loader import LoadedBatch
from apex_zmq.learner.feed.replay_client import ReplayClient
from apex_zmq.system.background import Background
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Backoff
from apex_zmq.transport.messages import Progress, ReplayCounts
from apex_zmq.transport.records import Wait

_WAIT_SECONDS = 0.05


class Prefetcher:
    """Asks the replay for more batches whenever about one request's worth is left to train on."""

    def __init__(self, finder: ReplayFinder, run_id: str, pipeline: BatchPipeline) -> None:
        self.waiting_for = Wait("the replay")
        self.priorities: deque[Priorities] = deque()  # the learner appends; they go with a request
        self.news: deque[Progress | ReplayCounts] = deque()  # for the learner to take
        self._finder = finder
        self._run_id = run_id
        self._pipeline = pipeline
        self._refill_at = 0  # batches that are ready
        self._is_low = threading.Event()
        # Not a SimpleQueue: if a signal's handler outlasts its `get`'s timeout, it waits for ever.
        self._ready: queue.Queue[LoadedBatch] = queue.Queue()
        self._closing = threading.Event()
        self._thread = Background(self._run)

    def get(self, seconds: float) -> LoadedBatch | None:
        self._thread.check()
        try:
            loaded = self._ready.get(timeout=seconds)
        except queue.Empty:
            return None
        if self._ready.qsize() <= self._refill_at and not self._is_low.is_set():
            self._is_low.set()
        return loaded

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        backoff = Backoff(0.02)
        with torch_threads(1), closing(ReplayClient(self._finder, self._run_id)) as shards:
            while not self._closing.is_set():
                self._is_low.clear()
                if self._ready.qsize() > self._refill_at:
                    self._is_low.wait(_WAIT_SECONDS)
                elif isinstance(result := self._fetch(shards), Sample):
                    self.waiting_for = Wait("its loader", "loader")
                    for loaded in self._pipeline.load(result):
                        self._ready.put(loaded)
                    backoff.reset()
                elif result.words:
                    self.waiting_for = result
                    self._closing.wait(backoff.next_seconds())

    def _fetch(self, shards: ReplayClient) -> Sample | Wait:
        """Asks every replay shard once. Returns their sample, or what the learner waits for."""
        priorities, pipeline = [], self._pipeline
        if not (names := [pipeline.dataset.id] if pipeline.dataset else shards.connected()):
            return Wait(shards.awaited)
        with suppress(IndexError):
            while True:
                priorities.append(self.priorities.popleft())
        request = pipeline.request(self._run_id, priorities, pipeline.batches_for(names))
        self._refill_at, began = request.batches + pipeline.depth.spare, time.monotonic()
        if pipeline.dataset:
            self.news.append(pipeline.dataset.counts)
            return pipeline.sampler.draw(pipeline.dataset, request) or Wait("")
        shards.ask(pipeline.sampler.make_requests(request, names))
        while (replies := shards.replies()) is None:
            self.waiting_for = Wait(shards.awaited)
            if self._closing.is_set():
                return Wait("")
        for reply in replies:
            self.news.extend([*reply.progress, reply.counts] if reply.counts else [])
        if not replies:
            return Wait(shards.awaited)
        if any(reply.sample for reply in replies):  # an empty reply is back much sooner
            pipeline.depth.record_round_trip(time.monotonic() - began)
        return pipeline.sampler.gather(replies)
