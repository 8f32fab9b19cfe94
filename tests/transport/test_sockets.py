from contextlib import closing

import pytest

from apex_zmq import ConfigError
from apex_zmq.transport.addresses import Listening
from apex_zmq.transport.sockets import Pusher, ReplaySockets, Requester, body_of
from apex_zmq.transport.store_client import StoreClient
from tests.processes import free_port, wait_for


def test_nothing_is_queued_for_a_replay_that_is_not_there():
    with closing(Pusher(f"tcp://127.0.0.1:{free_port()}")) as pusher:
        assert not pusher.send(b"chunk", 0.05)


def test_a_late_reply_is_not_taken_for_the_next_one():
    with (
        closing(ReplaySockets("127.0.0.1", 0, 0)) as replay,
        closing(Requester(f"tcp://127.0.0.1:{replay.learner_port}")) as learner,
    ):
        for request in (b"first", b"second"):
            assert learner.send(request, 10)
        for _ in range(2):
            replay.reply(b"to the " + body_of(wait_for(lambda: replay.receive(0.1)[1], 10)))
        assert bytes(wait_for(lambda: learner.receive(0.1), 10)) == b"to the second"


def test_listening_beyond_loopback_must_be_asked_for():
    with pytest.raises(ConfigError, match="--insecure"):
        Listening(bind="0.0.0.0").interface()
    assert Listening(bind="0.0.0.0", insecure=True).interface() == "0.0.0.0"


def test_the_advertised_address_is_the_one_that_reaches_redis(redis):
    store = StoreClient(redis.url, "run").backend
    assert Listening(bind="0.0.0.0", insecure=True).advertised_host(store) == "127.0.0.1"
    assert Listening(advertise="hub").advertised_host(store) == "hub"
