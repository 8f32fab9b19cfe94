"""A real `bin/replay` and store, fed with recorded Atari by stand-ins for the actors."""

import contextlib
import copy
import itertools
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch

from apex_zmq import algorithms
from apex_zmq.actor.replay_writer import ReplayWriter
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.feed.prefetcher import Prefetcher
from apex_zmq.learner.feed.table_copy import TableCopy
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.prioritized import table_rows
from apex_zmq.system.devices import pick_device
from apex_zmq.transport.records import Announcement, LearnerHeartbeat
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import make_actor, play, resolve_config
from tests.processes import RedisServer, Shell, wait_for

RUN = 32 * "0"
# The Ape-X paper's batch, return and network.
PAPER = {"learner.batch_size": 512, "algorithm.n_step": 3, "replay.samples_per_step": None}


class HostOnly(BatchPipeline):
    """A GPU learner's pipeline, whose device takes no time to copy rows or to train on them."""

    def __init__(self, trainer):
        size = trainer.algorithm.config.learner.batch_size
        priorities = torch.rand(64, size)
        idle = copy.copy(trainer)
        idle.train = lambda *_: [priorities[random.randrange(64)]]
        super().__init__(idle)
        self._gpu = SimpleNamespace(wait_for_previous_request=lambda: None)
        self.loader.prepares_ahead = False
        layout, config = self.layout, trainer.algorithm.config
        rows = table_rows(config.replay.capacity, layout, config.actors.chunk_length)
        self.loader.copy = TableCopy(layout, torch.device("meta"), rows, 40 << 30, size)
        self.loader.unload = lambda stored, _: stored


class StandIn(contextlib.ExitStack):
    def __init__(self, overrides, actors=1, config="apex/pong", batches=1):
        """`batches` fixes those of a request. With None, the learner chooses as in a run."""
        super().__init__()
        self._batches = batches
        self.resolved = resolve_config(
            config,
            {**PAPER, "replay.warmup_steps": 1, **overrides},
        )
        self.trainer = Trainer(
            algorithms.build(*self.resolved), pick_device(self.resolved.config.learner.device)
        )
        actor = make_actor(self.resolved, self.resolved.config.actors.envs)
        self._chunks, progress = itertools.cycle(play(actor, 1_000)[:-1]), actor.progress()
        folder, self.redis = Path(self.enter_context(tempfile.TemporaryDirectory())), None
        if shutil.which("redis-server"):
            self.redis = self.enter_context(contextlib.closing(RedisServer(folder).start()))
        url = self.redis.url if self.redis else folder.as_uri()
        command = self.enter_context(contextlib.closing(Shell(folder)))("replay", "--redis", url)
        self.replay, self.store = psutil.Process(command.process.pid), StoreClient(url, "default")
        self._finder, self.actors = ReplayFinder(self.store, None), actors
        wait_for(self.store.statuses)
        self.empty_bytes = self.replay.memory_info().rss
        self.version, closing = 0, threading.Event()
        self.callback(closing.set)
        threading.Thread(target=self._announce, args=[closing], daemon=True).start()
        writers = [ReplayWriter(self._finder, RUN, index, 2) for index in range(actors)]
        for writer in writers:
            self.callback(writer.close)
        senders = [(o, progress.model_copy(update={"index": i})) for i, o in enumerate(writers)]
        self._senders = itertools.cycle(senders)
        with self.prefetcher() as prefetcher:  # whose request lets the actors go
            wait_for(lambda: self.insert(1) and prefetcher.get(1))

    def insert(self, steps):
        """From each actor in turn. Returns how many went, in whole chunks."""
        sent = 0
        while sent < steps:
            chunk, (writer, progress) = next(self._chunks), next(self._senders)
            while writer.obstacle() or writer.send(chunk, progress):
                time.sleep(0.0005)
            sent += chunk.steps
        return sent

    def prefetcher(self, *, has_device=False):
        """The learner's own. Without the device, it does only what the host does for a GPU."""
        self.pipeline = (BatchPipeline if has_device else HostOnly)(self.trainer)
        if self._batches:
            self.pipeline.depth.batches = lambda share: self._batches if share < 0.5 else 1
        return contextlib.closing(Prefetcher(self._finder, RUN, self.pipeline))

    def take(self, prefetcher, batches):
        """Trains on so many batches. Returns their samples."""
        for _ in range(batches):
            for update in self.pipeline.train(prefetcher.get(30)):
                prefetcher.priorities.extend(update.priorities)
            prefetcher.news.clear()
        return batches * self.resolved.config.learner.batch_size

    def _announce(self, closing):
        layout = self.trainer.algorithm.layout
        run = Announcement(run_id=RUN, lineage=RUN, layout=layout, **self.resolved.as_data())
        while not closing.wait(0.1):
            self.store.post(run)
            self.store.post(
                LearnerHeartbeat(run_id=RUN, version=self.version, env_steps=0, actors=self.actors)
            )


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def per_cpu_second(process, work):
    before = cpu_seconds(process)
    return work() / (cpu_seconds(process) - before)
