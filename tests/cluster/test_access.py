"""Keys, passwords and TLS; and what the replay does with messages that it should not get."""

import subprocess
from contextlib import closing

import msgpack
import psutil
import pytest
import zmq

from apex_zmq.transport.codec import PROTOCOL
from apex_zmq.transport.keys import Key
from apex_zmq.transport.records import Announcement, ReplayAddress, Stop
from apex_zmq.transport.sockets import MOST_MESSAGE_BYTES
from apex_zmq.transport.store_client import StoreClient
from tests.processes import BRISK, ENDLESS, free_port, latest, wait_for, wait_to_train
from tests.strangers import try_keys

PASSWORD = "hunter2"


@pytest.fixture
def guarded_url(idle_redis, tmp_path):
    certificate, secret, port = tmp_path / "redis.crt", tmp_path / "redis.key", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", secret, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", secret]
    idle_redis.start(*tls, "--tls-auth-clients", "no", "--requirepass", f"{PASSWORD}/#")
    return f"rediss://:{PASSWORD}%2F%23@127.0.0.1:{port}?ssl_ca_certs={certificate}"


def test_a_guarded_run_lets_no_stranger_in_and_shows_no_secret(shell, guarded_url, tmp_path):
    for name in ("key", "other"):
        shell("keygen", name).expect(0)

    def role(name, *arguments, key="key"):
        return shell(name, *arguments, env={"APEX_REDIS": guarded_url, "APEX_KEY_FILE": key})

    everyone = [role("replay"), role("learner", "apex/cartpole", "--run-dir=run", *BRISK, *ENDLESS)]
    key = Key.read(tmp_path / "key")
    outcomes = try_keys(store := StoreClient(guarded_url, "default", key), key)
    for name, outcome in outcomes.items():
        is_own = name.startswith("the key")
        assert (outcome["inserted"] > 0, outcome["answered"]) == (is_own, is_own), name
    assert "this role has no key" in role("actor", key="").expect(2).stderr
    assert "the same --key-file" in role("actor", "--processes=1", key="other").expect(2).stderr

    everyone.append(actors := role("actor", "--processes=1"))
    wait_for(lambda: any(a["name"] == "actor-0" for a in latest(tmp_path / "run")["actors"]))
    assert all(PASSWORD not in " ".join(child.cmdline()) for child in actors.descendants())
    assert "this command has no key" in role("stop", key="").expect(2).stderr

    run_id, stranger = (
        wait_for(lambda: store.read(Announcement)).run_id,
        StoreClient(guarded_url, "default"),
    )
    stranger.post(Stop(run_id=run_id, reason="forged", role_ids=[s.id for s in store.statuses()]))
    wait_for(lambda: all(status.records_refused for status in store.statuses() if not status.left))
    wait_to_train(tmp_path / "run", 5)
    assert role("status", "--json").json()["state"] == "running"
    wait_for(lambda: latest(tmp_path / "run")["messages_refused"])
    role("stop").expect(0)
    for command in everyone:
        command.expect(0)
    wrong = shell("status", "--redis", guarded_url.replace("%23", "3"))
    assert "wants another password" in wrong.expect(2).stderr
    untrusted = shell("status", "--redis", guarded_url.partition("?")[0])
    assert "certificate verify failed" in untrusted.expect(1).stderr
    for path in tmp_path.rglob("*"):
        assert not path.is_file() or PASSWORD.encode() not in path.read_bytes(), path


def test_bad_messages_are_counted_and_training_goes_on(role, learner, redis, tmp_path):
    learner(), role("actor")
    replay = psutil.Process(role("replay").process.pid)
    address = wait_for(lambda: StoreClient(redis.url, "default").members(ReplayAddress))[0]
    messages = [[b""], [b"junk"], [b"two", b"parts"], [msgpack.packb([PROTOCOL + 1, {}])]]
    with zmq.Context() as context:
        # The first stays open: had it gone before REP read its message, REP could lose a reply.
        with context.socket(zmq.DEALER) as bare, context.socket(zmq.REQ) as requester:
            bare.connect(address.for_learner)
            bare.send(b"no envelope")
            requester.connect(address.for_learner)
            for parts in messages:
                requester.send_multipart(parts)
                assert requester.poll(60_000)
                assert b"refuses its request" in requester.recv()
        with closing(context.socket(zmq.PUSH)) as pusher:
            pusher.connect(address.for_actors)
            for parts in (*messages, [bytes(MOST_MESSAGE_BYTES + 1)]):
                pusher.send_multipart(parts, copy=False)
    wait_for(lambda: latest(tmp_path / "run").get("messages_refused") == 9)
    wait_to_train(tmp_path / "run")
    assert replay.status() != psutil.STATUS_ZOMBIE


def test_a_role_of_another_release_names_both_versions(role, redis):
    StoreClient(redis.url, "default").backend.put("beat:", msgpack.packb([99, {}]), 60)
    for command in (role("actor"), role("replay")):
        assert f"protocol version 99, and this is {PROTOCOL}" in command.expect(2).stderr
