"""Redis servers that cannot serve a run."""

import pytest
from redis import Redis

from apex_zmq import ConfigError
from apex_zmq.transport.records import LearnerHeartbeat
from apex_zmq.transport.redis_store import ACL_RULES
from apex_zmq.transport.store_client import StoreClient
from tests.processes import ROOT, free_port, wait_for


def url_of_user(redis, rules):
    Redis.from_url(redis.url).execute_command("ACL", "SETUSER", "u", "on", ">pw", *rules.split())
    return redis.url.replace("//", "//u:pw@")


def use_every_command(store):
    store.put("small", b"v", 60)
    store.put("large", bytes(1 << 21), 60)
    store.put_all({"a": b"v"}, 60)
    for member in ("gone", "here"):
        store.enlist("group", member, b"v", 60)
    store.delete("group:gone")
    assert store.members("group") == [store.get("small")]
    assert store.claim("lease", b"me", 60)


def test_the_documented_rules_are_enough(redis):
    assert ACL_RULES in (ROOT / "docs/operations.md").read_text()
    use_every_command(StoreClient(url_of_user(redis, ACL_RULES) + "/3", "run").backend)


def test_each_missing_command_is_named(redis):
    for rule in {*ACL_RULES.split()} - {"~apex:*", "+srem"}:
        url = url_of_user(redis, f"{ACL_RULES} -{rule[1:]}") + "/3"
        with pytest.raises(ConfigError, match=rf"(?i)does not allow .*{rule[1:]}.*ACL rules"):
            use_every_command(StoreClient(url, "run").backend)


def test_a_command_that_is_taken_away_during_a_run_is_waited_for(redis):
    store = StoreClient(url_of_user(redis, ACL_RULES), "run")
    store.read(LearnerHeartbeat)
    url_of_user(redis, "-get")
    assert store.read(LearnerHeartbeat) is None
    assert "no permissions" in store.trouble


def test_a_learner_without_scripts_is_refused_before_it_writes_a_run(shell, redis, tmp_path):
    env = {"APEX_REDIS": url_of_user(redis, "~* +@read +@write")}
    said = shell("learner", "apex/cartpole", "--run-dir=run", env=env).expect(2).stderr
    assert "does not allow EVAL" in said
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("has_slots", [False, True])
def test_a_cluster_is_named(shell, idle_redis, tmp_path, has_slots):
    idle_redis.start("--cluster-enabled", "yes", "--cluster-port", free_port())
    if has_slots:
        server = Redis.from_url(idle_redis.url)
        server.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
        wait_for(lambda: b"cluster_state:ok" in server.execute_command("CLUSTER", "INFO"))
    env = {"APEX_REDIS": idle_redis.url}
    for arguments in (["learner", "apex/cartpole", "--run-dir=run"], ["actor"], ["status"]):
        assert "is part of a Redis Cluster" in shell(*arguments, env=env).expect(2).stderr
    assert not (tmp_path / "run").exists()
