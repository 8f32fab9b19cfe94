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
from apex_zmq.algorithms.trainer import Trainer, pick_device
from apex_zmq.parts.feeder import Feeder, Priorities
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.loader import Loader
from apex_zmq.roles.outbox import Outbox
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import Announcement, Beat
from tests.pipeline import make_actor, plan_of, play
from tests.processes import RedisServer, Shell, wait_for

RUN = 32 * "0"
# The Ape-X paper's batch, return and network.
PAPER = {"learner.batch_size": 512, "algorithm.n_step": 3, "replay.samples_per_step": None}


class StandIn(contextlib.ExitStack):
    def __init__(self, overrides, actors=1, config="apex/pong"):
        super().__init__()
        self.plan = plan_of(config, {**PAPER, "replay.warmup_steps": 1, **overrides})
        self.trainer = Trainer(
            algorithms.build(*self.plan), pick_device(self.plan.config.learner.device)
        )
        actor = make_actor(self.plan, self.plan.config.actors.envs)
        self._chunks, progress = itertools.cycle(play(actor, 1_000)[:-1]), actor.progress()
        folder, self.redis = Path(self.enter_context(tempfile.TemporaryDirectory())), None
        if shutil.which("redis-server"):
            self.redis = self.enter_context(contextlib.closing(RedisServer(folder).start()))
        url = self.redis.url if self.redis else folder.as_uri()
        command = self.enter_context(contextlib.closing(Shell(folder)))("replay", "--redis", url)
        self.replay, self.board = psutil.Process(command.process.pid), Board(url, "default")
        self._finder, self.actors = ReplayFinder(self.board, None), actors
        wait_for(self.board.statuses)
        self.empty_bytes = self.replay.memory_info().rss
        self.version, closing = 0, threading.Event()
        self.callback(closing.set)
        threading.Thread(target=self._announce, args=[closing], daemon=True).start()
        outboxes = [Outbox(self._finder, RUN, index, "prioritized") for index in range(actors)]
        for outbox in outboxes:
            self.callback(outbox.close)
        senders = [(o, progress.model_copy(update={"index": i})) for i, o in enumerate(outboxes)]
        self._senders = itertools.cycle(senders)
        with self.loader(unpacking=False) as loader:  # whose request lets the actors go
            wait_for(lambda: self.insert(1) and loader.get(1))

    def insert(self, steps):
        """From each actor in turn. Returns how many went, in whole chunks."""
        sent = 0
        while sent < steps:
            chunk, (outbox, progress) = next(self._chunks), next(self._senders)
            while outbox.obstacle() or outbox.send(chunk, progress):
                time.sleep(0.0005)
            sent += chunk.steps
        return sent

    def loader(self, threads=1, *, unpacking=True):
        """The learner's own. It leaves the target network to the training step, as on a GPU."""
        self.feeder = Feeder(self.trainer)
        self.feeder._prepares_ahead = False
        if not unpacking:
            self.feeder.load = lambda sample: sample
        return contextlib.closing(Loader(self._finder, RUN, self.feeder, threads))

    def take(self, loader, batches):
        """With nothing for a training step, but new priorities. Returns the samples."""
        for _ in range(batches):
            items = loader.get(30).items
            values = self.trainer.algorithm.rng.random(len(items["key"]), "float32")
            loader.priorities.append(Priorities(items["key"], torch.from_numpy(values)))
            loader.news.clear()
        return batches * self.plan.config.learner.batch_size

    def _announce(self, closing):
        layout = self.trainer.algorithm.layout
        run = Announcement(run_id=RUN, lineage=RUN, layout=layout, **self.plan.as_data())
        while not closing.wait(0.1):
            self.board.post(run)
            self.board.post(Beat(run_id=RUN, version=self.version, env_steps=0, actors=self.actors))


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def per_cpu_second(process, work):
    before = cpu_seconds(process)
    return work() / (cpu_seconds(process) - before)
