"""Several shards are one replay."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq import algorithms
from apex_zmq.algorithms.learner_group import LearnerGroup
from apex_zmq.config.load import load_config
from apex_zmq.learner.feed.shard_sampler import make_sampler, split
from apex_zmq.replay.prioritized import importance_weights
from apex_zmq.replay.shard import make_shard
from apex_zmq.transport.messages import PriorityUpdate, Progress, Request
from apex_zmq.transport.records import Wait
from tests.gpu.runs import SmallRun, small_config
from tests.pipeline import make_actor, play, resolve_config, toy
from tests.replay.test_prioritized import LAYOUT, chunk_of

PROGRESS = Progress(
    index=0, host="", pid=0, env_steps=0, steps_dropped=0, episodes=0, returns=[], version=0
)


class Sharded:
    def __init__(self, config, layout, count):
        rng = np.random.default_rng(0)
        self.shards = [make_shard(config, layout, rng=rng) for _ in range(count)]
        self.sampler = make_sampler(config, layout)

    def round(self, updates=()):
        requests = self.sampler.make_requests(
            Request(run_id="", updates=updates), [s.id for s in self.shards]
        )
        return self.sampler.gather([shard.answer(requests[shard.id]) for shard in self.shards])

    def batch(self):
        while (batch := self.round()) == Wait(""):
            pass
        return batch


@pytest.fixture(autouse=True)
def _numbered_rows_pass(monkeypatch):
    monkeypatch.setattr("apex_zmq.experience.chunks.Chunk._check_values", lambda *_: None)


def table(shards, batch_size=7, **replay):
    replay = {"alpha": 1, "beta": 1, "warmup_steps": 1, "samples_per_step": None, **replay}
    sets = {
        "replay": replay,
        "learner.batch_size": batch_size,
        "actors": {"envs": 1, "chunk_length": 5},
    }
    return Sharded(load_config("apex/cartpole", sets), LAYOUT, shards)


@given(
    st.integers(1, 999),
    st.lists(st.floats(0, 1e9), min_size=1).filter(sum),
    st.floats(0, 1, exclude_max=True),
)
def test_a_split_adds_up_and_gives_an_empty_shard_nothing(count, weights, offset):
    counts = split(count, weights, offset)
    assert sum(counts) == count
    for share, weight in zip(counts, weights, strict=True):
        assert share == pytest.approx(count * (weight / sum(weights)), abs=1.001 if weight else 0)


def test_draws_and_importance_weights_are_those_of_one_table():
    replay = table(3, batch_size=21)
    replay.shards[0].insert(chunk_of([1, 1]), PROGRESS)
    replay.shards[2].insert(chunk_of([8], 2), PROGRESS)
    batches = [replay.batch() for _ in range(500)]
    ids = np.concatenate([batch.columns["id"][:, 1] for batch in batches])
    assert np.bincount(ids) / len(ids) == pytest.approx([0.1, 0.1, 0.8], abs=0.005)
    weights = np.stack([importance_weights(batch.items["drawn"], 1) for batch in batches])
    expected = np.where(ids == 2, 0.125, 1).reshape(weights.shape)
    np.testing.assert_allclose(weights, expected / expected.mean(1, keepdims=True), rtol=1e-6)
    np.testing.assert_array_equal(
        batches[0].windows(LAYOUT)["observation"][..., 0, 0, 0], batches[0].columns["id"]
    )

    keys = batches[0].items["key"]
    replay.round([PriorityUpdate(keys=keys, priorities=np.float32([3] * 20 + [-1]))])
    assert [shard.counts.priority for shard in replay.shards] == [6, 0, 3]
    assert sum(shard.counts.priorities_refused for shard in replay.shards) == 1


@given(st.integers(1, 4), st.randoms())
def test_the_ratio_is_the_runs_however_the_priority_lies_and_no_side_waits_for_ever(shards, rng):
    replay, steps, samples, stalled = table(shards, samples_per_step=3, warmup_steps=10), 0, 0, 0
    for _ in range(150):
        before, going = steps + samples, [shard for shard in replay.shards if shard.may_go({0})]
        if going and rng.random() < 0.5:
            shard = rng.choice(going)
            shard.insert(chunk_of([1000 if shard is replay.shards[0] else 1] * 5), PROGRESS)
            steps += 5
        elif not isinstance(replay.round(), Wait):
            samples += 7
        stalled = stalled + 1 if steps + samples == before and not going else 0
        assert stalled <= 3
        assert -7 <= 3 * max(0, steps - 10) - samples <= 3 * 5 + 7 + 2 * shards * 3 * 5


def test_only_the_leader_of_a_team_waits_for_the_ratio():
    replay, sets = table(1), {"replay": {"warmup_steps": 4, "samples_per_step": 1}}
    config = load_config("apex/cartpole", {**sets, "learner.batch_size": 2})
    dealers = [make_sampler(config, LAYOUT, LearnerGroup(2, rank)) for rank in (0, 1)]

    def batches(sampler):
        return sum(
            bool(sampler.draw(replay.shards[0], Request(run_id="", updates=[]))) for _ in range(9)
        )

    replay.shards[0].insert(chunk_of([1] * 3), PROGRESS)
    assert [*map(batches, dealers)] == [0, 0]
    replay.shards[0].insert(chunk_of([1] * 9, 3), PROGRESS)
    assert [*map(batches, dealers)] == [3, 9]


def test_a_lost_shard_costs_its_contents_alone():
    replay = table(2, warmup_steps=2)
    for number, shard in enumerate(replay.shards):
        shard.insert(chunk_of([1, 1], 2 * number), PROGRESS)
    assert set(replay.batch().columns["id"][:, 1]) == {0, 1, 2, 3}
    del replay.shards[0]
    assert set(replay.batch().columns["id"][:, 1]) == {2, 3}


def test_a_queues_shards_give_each_item_once_in_whole_batches():
    sets = {"algorithm": {"name": "impala", "unroll_length": 3}, "learner.batch_size": 5}
    resolved = resolve_config(toy("Noise"), sets)
    layout, chunks = (
        algorithms.build(*resolved).layout,
        play(make_actor(resolved, 2, version=0), 90),
    )
    replay, served = Sharded(resolved.config, layout, 3), []
    for number, chunk in enumerate(chunks):
        replay.shards[number % 3].insert(chunk, PROGRESS)
        for _ in range(3):
            served += [batch] if not isinstance(batch := replay.round(), Wait) else []
    windows = {
        window.tobytes() for batch in served for window in batch.windows(layout)["observation"]
    }
    items = sum(np.count_nonzero(chunk.items["steps"]) for chunk in chunks)
    assert len(windows) == 5 * len(served) == items // 5 * 5


@pytest.mark.parametrize("drawn", [8, 13, 21])
def test_a_draw_that_lacks_a_shards_share_still_gives_whole_batches(drawn):
    run = SmallRun(small_config("apex", False, "vector"), torch.device("cpu"))
    sample = run.replay.answer(Request(run_id="", count=drawn, batches=3)).sample
    loaded = run.pipeline.load(sample)
    assert [len(each.payload.s_t) for each in loaded] == [8] * (drawn // 8)
    assert [len(each.items["key"]) for each in loaded] == [8] * (drawn // 8)
