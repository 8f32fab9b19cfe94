"""Whatever bytes arrive, the replay either refuses them or can serve them to a learner."""

import dataclasses
import functools

import lz4.block
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from apex_zmq import algorithms
from apex_zmq.replay.server import ReplayServer
from apex_zmq.replay.shard import make_shard
from apex_zmq.transport.codec import decode, encode
from apex_zmq.transport.messages import Delivery, Reply, Request
from apex_zmq.transport.records import ReplayAddress
from tests.pipeline import make_actor, play, resolve_config, toy

ADDRESS = ReplayAddress(run_id="a", replay_id="", for_actors="", for_learner="")


@functools.cache
def recorded(algorithm, form="HW"):
    sets = {"algorithm.name": algorithm, "learner.batch_size": 2, "network.torso": "mlp"}
    sets |= {"replay": {"warmup_steps": 1, "capacity": 99}} if algorithm == "apex" else {}
    resolved = resolve_config(toy("Match", form=form), sets)
    actor = make_actor(resolved, 2)
    chunk = play(actor, 6)[0]
    delivery = Delivery(run_id="a", sequence=1, chunk=chunk, progress=actor.progress())
    return resolved.config, algorithms.build(*resolved).layout, delivery


def deliver(config, layout, data):
    server = ReplayServer(make_shard(config, layout), None, ADDRESS)
    server.take([zmq.Frame(data)])
    return decode(Reply, server.answer([zmq.Frame(encode(Request(run_id="a", count=2)))]))


@settings(max_examples=400)
@given(st.sampled_from(["apex", "impala"]), st.randoms(), st.binary(min_size=1, max_size=3))
def test_a_damaged_chunk_is_refused_or_is_still_usable(algorithm, rng, patch):
    config, layout, delivery = recorded(algorithm)
    data = bytearray(encode(delivery))
    at = rng.randrange(len(data))
    data[at : at + len(patch)] = patch
    reply = deliver(config, layout, bytes(data))
    if reply.counts.messages_refused:
        assert reply.counts.steps_inserted == 0
    if reply.sample:
        arrays = reply.sample.windows(layout)
        assert np.isin(arrays["action"], [0, 1, 2]).all()
        assert np.isfinite(arrays["reward"]).all()


def with_frames(*expanded):
    def change(chunk):
        blocks = [lz4.block.compress(bytes(size), store_size=False) for size in expanded]
        frames = [len(block).to_bytes(4, "little") + block for block in blocks]
        frames *= chunk.frame_sizes.size // len(frames)
        sizes = np.uint32([*map(len, frames)]).reshape(chunk.frame_sizes.shape)
        return dataclasses.replace(chunk, frames=b"".join(frames), frame_sizes=sizes)

    return change


def with_array(group, name, value):
    def change(chunk):
        arrays = getattr(chunk, group)
        return dataclasses.replace(chunk, **{group: {**arrays, name: value(arrays[name])}})

    return change


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (with_frames(36 * 39), ""),
        (with_frames(10_000_000), "does not expand to its declared 1404 bytes"),
        (with_frames(36 * 39 - 1, 36 * 39 + 1), "does not expand"),
        (with_array("columns", "action", lambda a: a + 3), "outside the (3,) choices"),
        (with_array("columns", "reward", lambda a: a * np.nan), "reward: holds NaN"),
        (with_array("columns", "reward", np.float64), "reward: float64(2, 9), not float32(2, 9)"),
        (with_array("items", "steps", lambda a: a + 1), "more than the rows hold"),
    ],
)
def test_a_chunk_that_would_harm_the_learner_is_refused_and_named(caplog, change, complaint):
    config, layout, delivery = recorded("apex")
    changed = delivery.model_copy(update={"chunk": change(delivery.chunk)})
    reply = deliver(config, layout, encode(changed))
    assert (reply.counts.messages_refused, bool(reply.sample)) == (bool(complaint), not complaint)
    assert complaint in caplog.text


def test_a_chunk_of_another_environment_is_refused():
    config, layout, _ = recorded("apex")
    assert deliver(config, layout, encode(recorded("apex", "HWC")[2])).counts.messages_refused == 1
