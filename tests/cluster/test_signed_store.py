"""A run with a key, in a Redis to which others can write."""

import uuid
from contextlib import closing

import numpy as np
import pytest
from redis import Redis

from apex_zmq import ConfigError, RunError, algorithms
from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.cluster import other_keys
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.learner.cluster import lease as leases
from apex_zmq.system.signals import Interrupt
from apex_zmq.transport.challenges import answer_challenges
from apex_zmq.transport.keys import Key
from apex_zmq.transport.records import (
    Announcement,
    Challenge,
    LearnerHeartbeat,
    Parameters,
    Status,
    Stop,
)
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import resolve_config
from tests.processes import wait_for

KEY, OTHER = Key(bytes(32)), Key(bytes(range(32)))


@pytest.fixture
def store(redis):
    return StoreClient(redis.url, "run", KEY)


@pytest.fixture(scope="module")
def announce():
    resolved = resolve_config("apex/cartpole")
    fields = {"layout": algorithms.build(*resolved).layout, **resolved.as_data()}

    def post(store, run_id):
        store.post(Announcement(run_id=run_id, lineage=uuid.uuid4().hex, **fields))
        store.post(LearnerHeartbeat(run_id=run_id, version=1, env_steps=1))

    return post


def weights(version):
    return Parameters(run_id="a", version=version, weights={"w": np.full(3, version)})


def test_what_lacks_the_signature_is_ignored_and_counted_once(redis, store):
    def signed(run, topic):
        (writer := StoreClient(redis.url, run, KEY)).post(weights(1), topic)
        return writer.backend.get(f"parameters:{topic}")

    forgeries = [
        lambda: StoreClient(redis.url, "run").post(weights(2)),
        lambda: StoreClient(redis.url, "run", OTHER).post(weights(2)),
        lambda: store.backend.put("parameters:", signed("run", "")[:-1] + b"\1", 60),
        lambda: store.backend.put("parameters:", signed("run", "")[:9], 60),
        lambda: store.backend.put("parameters:", signed("another", ""), 60),
        lambda: store.backend.put("parameters:", signed("run", "elsewhere"), 60),
    ]
    for count, forge in enumerate(forgeries, 1):
        forge()
        assert [store.read(Parameters), store.read(Parameters)] == [None, None]
        assert store.records_refused == count
    store.post(weights(3))
    assert store.read(Parameters).version == 3


def test_keys_of_another_type_stop_nothing(redis, store):
    with Redis.from_url(redis.url) as client:
        for name in ("stop:", "status", "challenges", "lease:learner"):
            client.rpush(f"apex:run:{name}", "junk")
    challenge = Challenge(run_id="", role_id="a", nonce="b")
    assert (store.read(Stop), store.members(Status)) == (None, [])
    for _ in range(2):
        store.enlist(challenge, "a")
        is_claimed = store.claim("learner", "me")
    assert (is_claimed, store.members(Challenge), store.trouble) == (True, [challenge], "")


def test_an_earlier_runs_records_neither_lead_nor_stop_a_role(store, announce):
    def show_the_earlier_run():
        store.remove(Stop)
        for _ in range(2):  # so that the watcher has looked at the records at least once
            announce(store, "earlier")
            store.backend.delete(f"challenges:{watcher.activity.id}")
            wait_for(lambda: store.members(Challenge))
            store.post(Stop(run_id="earlier", reason="stopped"))

    with RunWatcher(store, "actor", Interrupt()) as watcher:
        show_the_earlier_run()
        assert (watcher.newest, watcher.beat, watcher.ending) == (None, None, False)
        announce(store, "living")
        wait_for(lambda: answer_challenges(store, "living", "learner") or watcher.newest)
        show_the_earlier_run()
        assert (watcher.newest.run_id, watcher.ending) == ("living", False)
        store.post(Stop(run_id="living", reason="stopped"))
        wait_for(lambda: watcher.ending)


def test_an_actor_never_goes_back_to_earlier_weights(store):
    def publish(beat, parameters):
        store.post(weights(parameters))
        store.post(LearnerHeartbeat(run_id="a", version=beat, env_steps=beat))

    publish(2, 2)
    with closing(ParameterClient(store, "a", "actor", 60, None)) as client:
        wait_for(lambda: client.has_version(2))
        publish(3, 1)
        wait_for(lambda: client.run_env_steps == 3 and not client.has_version(3))
    client.thread.join()
    assert client.parameters.version == 2


def test_a_learner_gives_way_only_to_a_living_one(store, monkeypatch):
    lease = leases.Lease(store)
    assert lease.acquire(lambda: False)
    store.backend.put("lease:learner", b"nobody", 600)
    lease.renew()
    answer_challenges(store, "its own run", lease.activity.id)
    with monkeypatch.context() as patch:
        patch.setattr(leases, "LIVE_SECONDS", -1)
        lease.renew()
    lease.renew()
    assert (store.backend.get("lease:learner").decode(), store.records_refused) == (
        lease.activity.id,
        1,
    )
    store.backend.put("lease:learner", b"successor", 600)
    lease.renew()
    answer_challenges(store, "the next run", "successor")
    with pytest.raises(RunError, match="another learner took over"):
        lease.renew()


def test_a_learner_with_the_wrong_key_is_refused_and_the_replay_waits(
    redis, store, announce, monkeypatch
):
    monkeypatch.setattr(other_keys, "_PATIENCE_SECONDS", 0)
    finder = ReplayFinder(learners := StoreClient(redis.url, "run", OTHER), OTHER)
    message = f"the replay has the key {KEY.fingerprint}, and this role has the key "
    with RunWatcher(store, "replay", Interrupt()) as watcher:
        announce(learners, "a")
        with pytest.raises(ConfigError, match=message + OTHER.fingerprint):
            wait_for(lambda: finder.find("a"))
        wait_for(lambda: store.records_refused)
        assert (watcher.newest, watcher.ending) == (None, False)
