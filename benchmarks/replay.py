"""The CPU time and memory of a real `bin/replay`, behind a real Redis and real sockets.

This script stands in for the actor, with recorded chunks of Pong, and for the learner.
"""

import itertools
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from apex_zmq import algorithms
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.outbox import Outbox
from apex_zmq.timers import Every
from apex_zmq.transport.board import Board
from apex_zmq.transport.codec import decode, encode
from apex_zmq.transport.messages import PriorityUpdate, Reply, Request
from apex_zmq.transport.notices import Announcement, Beat, ReplayAddress
from apex_zmq.transport.sockets import Requester
from tests.pipeline import make_actor, plan_of, play
from tests.processes import RedisServer, Shell, wait_for

RUN = "benchmark"
BATCH = 512


class StandIn:
    def __init__(self, plan, board):
        self.board = board
        self.actor = make_actor(plan, plan.config.actors.envs)
        self.chunks = itertools.cycle(play(self.actor, 1_000)[:-1])
        self.layout = algorithms.build(*plan).layout
        dump = {name: part.model_dump(mode="json") for name, part in plan._asdict().items()}
        self.run = Announcement(run_id=RUN, lineage=32 * "0", layout=self.layout, **dump)
        self.beat_due = Every(1.0)
        self.outbox = Outbox(ReplayFinder(board, None), RUN, 0, self.layout.flow)

    def beat(self):
        if self.beat_due():
            self.board.post(self.run)
            self.board.post(Beat(run_id=RUN, version=0, env_steps=0))

    def insert(self, steps):
        sent = 0
        while sent < steps:
            self.beat()
            chunk = next(self.chunks)
            while self.outbox.obstacle() or self.outbox.send(chunk, self.actor.progress()):
                self.beat()
                time.sleep(0.0005)
            sent += chunk.steps
        return sent

    def sample(self, batches):
        rng, updates = np.random.default_rng(0), []
        with closing(Requester(self.board.read(ReplayAddress).for_learner)) as requester:
            for _ in range(batches):
                self.beat()
                assert requester.send(encode(Request(run_id=RUN, updates=updates)), 5)
                keys = decode(Reply, requester.receive(5)).sample.items["key"]
                updates = [PriorityUpdate(keys=keys, priorities=rng.random(BATCH, np.float32))]
        return batches * BATCH


def per_cpu_second(process, work):
    before = sum(process.cpu_times()[:2])
    return work() / (sum(process.cpu_times()[:2]) - before)


@click.command(help=__doc__)
@click.option("--capacity", default=1_000_000, show_default=True)
def main(capacity):
    settings = {"capacity": capacity, "samples_per_step": None}
    plan = plan_of("apex/pong", {"replay": settings, "learner.batch_size": BATCH})
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(RedisServer(Path(scratch)).start()) as redis,
        closing(Shell(Path(scratch))) as shell,
    ):
        command = shell("replay", "--redis", redis.url)
        replay, board = psutil.Process(command.process.pid), Board(redis.url, "default")
        others = StandIn(plan, board)
        wait_for(board.statuses)
        empty = replay.memory_info().rss
        for fill in range(1, 7):
            rate = per_cpu_second(replay, lambda: others.insert(capacity))
            drawn = per_cpu_second(replay, lambda: others.sample(500))
            held = (replay.memory_info().rss - empty) / capacity
            print(
                f"fill {fill}: {held:.0f} bytes a step; a CPU second takes in {rate:,.0f} steps, "
                f"or serves {drawn:,.0f} samples with their updates"
            )


if __name__ == "__main__":
    main()
