"""Batches from the learner's copy of the table are those that the replay would have sent."""

from collections import deque
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from apex_zmq.config.load import load_config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.learner.feed.loader import Loader
from apex_zmq.learner.feed.shard_sampler import make_sampler
from apex_zmq.replay.shard import make_shard
from apex_zmq.transport.codec import decode, encode
from apex_zmq.transport.messages import Reply, Request
from apex_zmq.transport.records import Wait
from tests.learner.test_shard_sampler import PROGRESS

BATCH = 4


class Rows(NamedTuple):
    key: torch.Tensor
    reward: torch.Tensor
    observation: torch.Tensor


class Cluster:
    """Shards of random rows, and a learner whose batches wait in a queue before it reads them."""

    def __init__(self, window, frames, capacity, copy_bytes, ahead):
        columns = {"reward": Column("float32"), "flags": Column("uint8"), "action": Column("int64")}
        frame = Column("uint8", (3, 2, 1))
        columns |= {} if frames else {"observation": frame}
        items = {"steps": Column("uint32"), "priority": Column("float32")}
        self.layout = Layout("prioritized", window, columns, items, frame if frames else None)
        replay = {"capacity": capacity, "warmup_steps": 1, "samples_per_step": None}
        sets = {"replay": replay, "learner.batch_size": BATCH, "actors.chunk_length": 6}
        self.config, self.rng = load_config("apex/cartpole", sets), np.random.default_rng(0)
        self.copy_bytes, self.ahead = copy_bytes, ahead
        self.shards = [self.new_shard() for _ in range(3)]
        self.rows_sent = self.windows_sent = self.checked = 0
        self.start_learner()

    def new_shard(self, earlier=None):
        return make_shard(self.config, self.layout, earlier=earlier, rng=self.rng)

    def start_learner(self):
        algorithm = SimpleNamespace(layout=self.layout, config=self.config, batch_class=Rows)
        trainer = SimpleNamespace(
            algorithm=algorithm, device=torch.device("cpu"), prepare=lambda x: x
        )
        self.loader, self.waiting = Loader(trainer, prepares_ahead=self.ahead), deque()
        self.sampler = make_sampler(self.config, self.layout, copied=self.loader.copied)

    def insert(self, shard, envs, items):
        grid, rng = (envs, self.layout.window.rows_for(items)), self.rng
        rows = {"reward": rng.random(grid), "flags": np.zeros(grid), "action": np.zeros(grid)}
        rows["observation"] = rng.integers(256, size=(*grid, 3, 2, 1), dtype=np.uint8)
        described = {"steps": np.ones((envs, items)), "priority": rng.random((envs, items))}
        self.shards[shard].insert(Chunk.pack(rows, described, self.layout), PROGRESS)

    def ask(self, batches, unheard=None):
        """The reply of the shard `unheard` is lost on its way."""
        names, replies, expected = [shard.id for shard in self.shards], [], {}
        # The spare stretch is for three batches, so that the ring's size is in the test's hands.
        spare = 3 * BATCH * self.layout.window.size * self.layout.expanded_row_bytes
        with patch.multiple(
            "apex_zmq.learner.feed.loader",
            cache_bytes=lambda _: self.copy_bytes + spare // (1 if self.ahead else 3),
            batches_in_memory=lambda *_: 3,
        ):
            requests = self.sampler.make_requests(Request(run_id="", batches=batches), names)
        for number, shard in enumerate(self.shards):
            reply = decode(Reply, encode(shard.answer(decode(Request, encode(requests[shard.id])))))
            replies += [] if number == unheard else [reply]
            if sample := reply.sample:
                keys = sample.items["key"]
                whole = type(sample)({}, *shard._table._ring.windows(keys)).windows(self.layout)
                pairs = zip(whole["reward"], whole["observation"], strict=True)
                expected |= dict(zip(keys.tolist(), pairs, strict=True))
                self.rows_sent += len(sample.rows[0].columns["flags"])
                self.windows_sent += len(sample.columns["flags"])
        if not isinstance(sample := self.sampler.gather(replies), Wait):
            self.waiting += [(batch, expected) for batch in self.loader.load(sample)]

    def train(self, batches):
        for _ in range(min(batches, len(self.waiting))):
            (items, rows, writes, _), expected = self.waiting.popleft()
            rows = rows if self.ahead else self.loader.prepare(self.loader.unload(rows, writes))
            assert rows.key.tolist() == items["key"].tolist()
            for key, *found in zip(*rows, strict=True):
                np.testing.assert_equal([x.numpy() for x in found], [*expected[int(key)]])
                self.checked += 1


WINDOWS = [Window(0, 1, 1), Window(3, 1, 2), Window(2, 4, 1, stride=2)]


@settings(max_examples=100)
@given(
    st.sampled_from(WINDOWS),
    st.booleans(),
    st.sampled_from([12, 60, 400]),
    st.sampled_from([0, 300, 1_000, 4_000, 1_000_000]),
    st.booleans(),
    st.integers(0, 999),
)
def test_under_evictions_kills_and_a_small_copy(window, frames, capacity, copy_bytes, ahead, seed):
    cluster, rng = Cluster(window, frames, capacity, copy_bytes, ahead), np.random.default_rng(seed)
    for event in rng.choice(7, 120, p=[0.45, 0.28, 0.05, 0.17, 0.02, 0.02, 0.01]):
        shard, count = rng.integers(3), int(rng.integers(1, 4))
        match event:
            case 0:
                cluster.insert(shard, count, rng.integers(1, 9))
            case 1:
                cluster.ask(count)
            case 2:
                cluster.ask(count, unheard=shard)
            case 3:
                cluster.train(2 * count)
            case 4:  # it is killed, and starts empty
                cluster.shards[shard] = cluster.new_shard()
            case 5:  # it joins again under another name, with the same keys
                cluster.shards[shard] = cluster.new_shard(cluster.shards[shard])
            case 6:
                cluster.train(99)
                cluster.start_learner()
    cluster.train(999)
    assert cluster.checked >= 4 * BATCH


@pytest.mark.parametrize("frames", [False, True])
def test_each_row_crosses_once_and_no_window_does(frames):
    cluster = Cluster(WINDOWS[1], frames, 200, 1_000_000, ahead=False)
    cluster.ask(1)
    for _ in range(100):  # the tables are overwritten six times
        for shard in range(3):
            cluster.insert(shard, 2, 6)
        cluster.ask(3)
        cluster.train(3)
    assert cluster.windows_sent == 0
    assert cluster.rows_sent == 100 * 3 * 2 * cluster.layout.window.rows_for(6)


def test_a_learner_that_starts_late_catches_up():
    cluster = Cluster(WINDOWS[1], True, 200, 1_000_000, ahead=False)
    for shard in [0, 1, 2] * 20:
        cluster.insert(shard, 2, 6)
    shares = []
    for _ in range(9):
        cluster.ask(3)
        shares.append(cluster.loader.expanded_share([shard.id for shard in cluster.shards]))
    cluster.train(99)
    assert shares[1] > 0.5
    assert shares[-1] == 0
