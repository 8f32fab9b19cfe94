"""Several shards, several learners, and one fetch of the weights for a host."""

import sys

import numpy as np
import pytest

import apex_zmq
from apex_zmq.actor import weight_cache
from apex_zmq.transport.records import Parameters
from apex_zmq.transport.store_client import StoreClient
from tests.processes import (
    BRISK,
    ENDLESS,
    ROOT,
    free_port,
    latest,
    most_lead,
    read_summary,
    wait_for,
    wait_to_train,
)


@pytest.fixture
def torchrun(shell, idle_redis):
    def start(*arguments):
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        env = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT), "APEX_REDIS": idle_redis.url}
        return shell.start(
            [sys.executable, "-m", "torch.distributed.run", *options, *arguments], env
        )

    return start


def test_two_learners_equal_one_with_twice_the_batch(torchrun):
    said = torchrun("-m", "tests.cluster.two_equal_one").expect(0).stdout
    assert said.count("is equal") == 2 * 11


def test_two_learners_train_from_two_shards_and_lose_one(torchrun, role, redis, tmp_path):
    sets = [*BRISK, *ENDLESS, "--set=replay={capacity: 4000, warmup_steps: 1000}"]
    learners = torchrun("-m", "apex_zmq", "learner", "apex/cartpole", "--run-dir=run", *sets)
    shards, actor, run_dir = [role("replay"), role("replay")], role("actor"), tmp_path / "run"
    wait_for(lambda: latest(run_dir).get("replay_size") == 8000)
    shards.pop().kill()
    wait_to_train(run_dir)
    wait_for(lambda: latest(run_dir)["replay_size"] == 4000)
    role("stop").expect(0)
    for command in (learners, *shards, actor):
        command.expect(0)
    summary = read_summary(run_dir)
    assert summary["samples_trained"] == 2 * 128 * summary["updates"]
    lead = summary["env_steps"] - 1000 - summary["samples_trained"]
    batches = summary["batches_per_request"]
    assert -2 * batches * 128 <= lead <= 2 * most_lead(batches, 2 * 128)  # of two shards


@pytest.mark.parametrize("algorithm", ["impala", "a3c"])
def test_no_step_is_lost_between_a_queues_shards(tmp_path, algorithm):
    overrides = {"replay.count": 3, "stop": {"updates": 100, "eval_return": None}}
    summary = apex_zmq.train(f"{algorithm}/cartpole", tmp_path, overrides)
    parts = (summary[key] for key in ("steps_trained", "steps_dropped", "replay_size"))
    assert sum(parts) == summary["env_steps"] < 1.2 * summary["steps_trained"]


def test_a_hosts_actors_share_a_fetch(redis, tmp_path):
    store = StoreClient(redis.url, "run")

    def publish(run_id, version):
        store.post(Parameters(run_id=run_id, version=version, weights={"w": np.zeros(9 - version)}))

    def fetch(run_id, held, newest, fresh_seconds):
        fetched = weight_cache.WeightCache(store, run_id, tmp_path / "cache").fetch(
            held, newest, fresh_seconds
        )
        return fetched and fetched.version

    publish("a", 1)
    assert fetch("a", -1, 1, 0) == 1
    publish("a", 2)
    assert [fetch("a", -1, 1, 0), fetch("a", -1, 2, 60), fetch("a", 1, 2, 60)] == [1, 1, None]
    assert [fetch("a", 1, 2, 0), fetch("a", 1, 2, 60)] == [2, 2]
    publish("b", 0)
    assert fetch("b", -1, 0, 60) == 0
