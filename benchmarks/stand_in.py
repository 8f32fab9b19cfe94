"""A real `bin/replay` and store, fed with recorded Atari by stand-ins for the actors."""

import contextlib
import itertools
import shutil
import tempfile
import threading
import time
from pathlib import Path

import psutil
import torch

from apex_zmq import algorithms
from apex_zmq.actor.replay_writer import ReplayWriter
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.experience.flows import FLOWS
from apex_zmq.learner.batches import BatchPipeline, Priorities
from apex_zmq.learner.prefetcher import Prefetcher
from apex_zmq.learner.trainer import Trainer
from apex_zmq.system.devices import pick_device
from apex_zmq.transport.records import Announcement, LearnerHeartbeat
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import make_actor, play, resolve_config
from tests.processes import RedisServer, Shell, wait_for

RUN = 32 * "0"
# The Ape-X paper's batch, return and network.
PAPER = {"learner.batch_size": 512, "algorithm.n_step": 3, "replay.samples_per_step": None}


class StandIn(contextlib.ExitStack):
    def __init__(self, overrides, actors=1, config="apex/pong"):
        super().__init__()
        self.resolved = resolve_config(
            config,
            {**PAPER, "replay.warmup_steps": 1, "learner.batches_per_request": 1, **overrides},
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
        writers = [
            ReplayWriter(self._finder, RUN, index, FLOWS["prioritized"]) for index in range(actors)
        ]
        for writer in writers:
            self.callback(writer.close)
        senders = [(o, progress.model_copy(update={"index": i})) for i, o in enumerate(writers)]
        self._senders = itertools.cycle(senders)
        with self.prefetcher(unpacking=False) as prefetcher:  # whose request lets the actors go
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

    def prefetcher(self, threads=1, *, unpacking=True):
        """The learner's own. It leaves the target network to the training step, as on a GPU."""
        self.pipeline = BatchPipeline(self.trainer)
        self.pipeline._prepares_ahead = False
        if not unpacking:
            self.pipeline.load = lambda sample: [sample]
        return contextlib.closing(Prefetcher(self._finder, RUN, self.pipeline, threads))

    def take(self, prefetcher, batches):
        """With nothing for a training step, but new priorities. Returns the samples."""
        for _ in range(batches):
            items = prefetcher.get(30).items
            values = self.trainer.algorithm.rng.generator.random(len(items["key"]), "float32")
            prefetcher.priorities.append(Priorities(items["key"], torch.from_numpy(values)))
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
