"""One suite for Redis and for the embedded store."""

import pytest

from apex_zmq import ConfigError
from apex_zmq.transport.records import LearnerHeartbeat
from apex_zmq.transport.store_client import StoreClient
from tests.processes import wait_for

BEAT = LearnerHeartbeat(run_id="a", version=3, env_steps=5)


@pytest.fixture(params=["redis", "embedded"])
def url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return (tmp_path / "a store 100%").as_uri()


@pytest.fixture
def store(url):
    return StoreClient(url, "run").backend


def test_values_are_put_replaced_and_deleted(store):
    assert store.get("k") is None
    for value in (b"\x00\xff", b"", bytes(1 << 22)):
        store.put("k", value, 60)
        assert store.get("k") == value
    store.delete("k")
    store.delete("k")
    assert store.get("k") is None


def test_values_members_and_claims_expire(store):
    store.put("k", b"v", 0.05)
    store.enlist("group", "brief", b"1", 0.05)
    store.enlist("group", "lasting", b"2", 60)
    assert store.claim("lease", b"first", 0.05)
    wait_for(lambda: store.claim("lease", b"second", 60), 10)
    assert (store.get("k"), store.members("group")) == (None, [b"2"])


def test_a_claim_is_renewed_by_its_owner_alone(store):
    assert [store.claim("lease", owner, 60) for owner in (b"a", b"b", b"a")] == [True, False, True]


def test_members_come_in_order_and_once(store):
    for group, member, value in [
        ("g", "b", b"0"),
        ("g", "a", b"1"),
        ("g", "b", b"2"),
        ("gg", "a", b"3"),
    ]:
        store.enlist(group, member, value, 60)
    assert store.members("g") == [b"1", b"2"]


def test_run_names_are_only_text(url):
    names = ["a", "a:k", "*", "../a", "a/b", "a%2Fb", "[a]", "", "ü ü"]
    stores = {name: StoreClient(url, name).backend for name in names}
    for name, store in stores.items():
        store.put("k", name.encode(), 60)
        store.enlist("g", "m", name.encode(), 60)
    for name, store in stores.items():
        assert (store.get("k"), store.members("g")) == (name.encode(), [name.encode()])


def test_a_board_reads_only_sound_notices_of_the_run_asked_for(url):
    store = StoreClient(url, "run")
    assert store.post(BEAT)
    assert (store.read(LearnerHeartbeat, run_id="a"), store.read(LearnerHeartbeat, run_id="b")) == (
        BEAT,
        None,
    )
    store.backend.put("beat:", b"junk", 60)
    assert store.read(LearnerHeartbeat) is None


def test_a_board_waits_out_an_absent_redis_and_shows_no_password(idle_redis):
    secret = StoreClient(idle_redis.url.replace("//", "//:hunter2@"), "run")
    store = StoreClient(idle_redis.url, "run")
    assert (secret.post(BEAT), store.read(LearnerHeartbeat)) == (False, None)
    assert str(idle_redis.port) in secret.trouble
    assert "hunter2" not in secret.trouble
    idle_redis.start()
    wait_for(lambda: store.post(BEAT), 10)
    assert store.read(LearnerHeartbeat) == BEAT


@pytest.mark.parametrize(
    "url",
    ["hub:6379", "redis://hub:port", "http://hub", "redis://hub?pasword=x", "redis://:12/34@hub"],
)
def test_a_wrong_url_is_named(url):
    with pytest.raises(ConfigError, match="--redis: expected a URL"):
        StoreClient(url, "run")
