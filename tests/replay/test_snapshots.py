import lz4.frame
import numpy as np
import pytest

from apex_zmq import ConfigError, algorithms
from apex_zmq.replay.shard import make_shard
from apex_zmq.transport.codec import pack
from apex_zmq.transport.messages import PriorityUpdate, Request
from tests.pipeline import make_actor, play, resolve_config, toy


class Saved:
    """A replay that has evicted part of a chunk and has had its priorities updated."""

    def __init__(self, folder, env="Noise", algorithm="apex"):
        replay = {"capacity": 777, "samples_per_step": None}
        sets = {"algorithm.name": algorithm, "replay": replay, "checkpoint.replay": True}
        self.resolved, self.folder = resolve_config(toy(env), sets), folder
        self.replay, self.actor = self.open(), make_actor(self.resolved, 3)
        self.chunks = play(self.actor, 600)
        for chunk in self.chunks:
            self.replay.insert(chunk, self.actor.progress())
        keys = draw(self.replay).items["key"]
        update = PriorityUpdate(keys=keys, priorities=np.full(len(keys), 1e4, np.float32))
        self.replay.answer(Request(run_id="", updates=[update]))
        self.replay.save()
        self.path = folder / "a/0/snapshot.lz4"

    def open(self, earlier=None, lineage="a", **changes):
        config = self.resolved.config
        config = config.model_copy(update={"replay": config.replay.model_copy(update=changes)})
        layout = algorithms.build(*self.resolved).layout
        return make_shard(config, layout, lineage, self.folder, earlier)


def draw(replay):
    return replay.answer(Request(run_id="", count=9)).sample


def contents(replay):
    return [*replay.hand_over().chunks()]


@pytest.mark.parametrize("env", ["Noise", "Script"])
@pytest.mark.parametrize("algorithm", ["apex", "r2d2"])
def test_it_comes_back_with_its_priorities(tmp_path, env, algorithm):
    saved = Saved(tmp_path, env, algorithm)
    restored = saved.open()
    assert restored.counts.size == saved.replay.counts.size > 750
    for found, held, sent in zip(
        *map(reversed, (contents(restored), contents(saved.replay), saved.chunks)), strict=False
    ):
        np.testing.assert_equal((found.columns, found.frames), (sent.columns, sent.frames))
        np.testing.assert_equal(found.items.get("state"), sent.items.get("state"))
        np.testing.assert_equal(found.items["steps"], held.items["steps"])
        np.testing.assert_allclose(found.items["priority"], held.items["priority"], rtol=1e-6)
    highest = max(chunk.items["priority"].max() for chunk in contents(restored))
    assert highest == pytest.approx(1e4)
    assert restored.counts.steps_kept == restored.counts.size


def test_a_resumed_run_may_shrink_it_and_another_run_gets_none_of_it(tmp_path):
    saved = Saved(tmp_path)
    assert saved.open(capacity=100).counts.size == 100
    assert saved.open(saved.replay, capacity=200).counts.size == 200
    assert saved.open(saved.replay, lineage="b").counts.size == 0


def test_shards_in_one_folder_each_have_their_own(tmp_path):
    saved = Saved(tmp_path)
    assert [saved.open().counts.size for _ in range(2)] == [777, 0]


def test_inserts_go_on_while_it_is_written(tmp_path):
    saved = Saved(tmp_path)
    before, chunks = contents(saved.replay), saved.replay.hand_over().chunks()
    written = [next(chunks)]
    for chunk in saved.chunks[:4]:
        saved.replay.insert(chunk, saved.actor.progress())
    written += chunks
    assert 1 < len(written) < len(before)
    assert written[-1].frames == before[-1].frames


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: d[:-99] + bytes(9) + d[-90:], lambda d: b""]
)
def test_a_damaged_one_is_named_and_only_whole_chunks_are_kept(tmp_path, caplog, damage):
    saved = Saved(tmp_path)
    saved.path.write_bytes(damage(saved.path.read_bytes()))
    assert {c.frames for c in contents(saved.open())} <= {c.frames for c in saved.chunks}
    assert f"{saved.path} is damaged" in caplog.text


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    saved, header = Saved(tmp_path), pack({"version": 99})
    saved.path.write_bytes(lz4.frame.compress(len(header).to_bytes(8, "little") + header))
    with pytest.raises(ConfigError, match="format version 99"):
        saved.open()
