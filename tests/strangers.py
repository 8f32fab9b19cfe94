"""Clients that know all about a CartPole run, Redis's password too, but lack its key.

As a program it prints what each achieves against the run in APEX_REDIS.
"""

import copy
import json
import os
import time
from contextlib import closing
from pathlib import Path

from apex_zmq.transport.codec import decode, encode
from apex_zmq.transport.keys import Key
from apex_zmq.transport.messages import Delivery, Reply, Request
from apex_zmq.transport.records import ReplayAddress
from apex_zmq.transport.sockets import Pusher, Requester
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import make_actor, play, resolve_config
from tests.processes import wait_for


def ask(address, key, seconds):
    with closing(Requester(address.for_learner, key)) as requester:
        sent = requester.send(encode(Request(run_id=address.run_id, rank=1, count=1)), seconds)
        reply = requester.receive(seconds) if sent else None
        return reply and decode(Reply, reply)


def try_keys(store, key):
    """The run's own key comes first and last, to show that the same messages do get through."""
    address, actor = (
        wait_for(lambda: store.members(ReplayAddress))[0],
        make_actor(resolve_config("apex/cartpole"), 400),
    )
    chunk, wrong, half = play(actor, 40)[0], Key(bytes(32)), copy.copy(key)
    half.client = wrong.client
    progress = actor.progress().model_copy(update={"index": 99})  # that of no true actor
    delivery = Delivery(run_id=address.run_id, sequence=1, chunk=chunk, progress=progress)
    clients = {"the key": key, "no key": None, "a wrong key": wrong}
    clients |= {"the replay's public key alone": half, "the key again": key}

    def inserted():
        return ask(address, key, 30).counts.steps_inserted

    outcomes = {}
    for name, tried in clients.items():
        before, seconds = inserted(), 30 if tried is key else 0.5
        with closing(Pusher(address.for_actors, tried)) as pusher:
            pusher.send(encode(delivery), seconds)
            deadline = time.monotonic() + seconds
            while inserted() == before and time.monotonic() < deadline:
                time.sleep(0.1)
        reply = ask(address, tried, seconds)
        outcomes[name] = {"inserted": inserted() - before, "answered": bool(reply)}
    return outcomes


if __name__ == "__main__":
    key = Key.read(Path(os.environ["APEX_KEY_FILE"]))
    print(json.dumps(try_keys(StoreClient(os.environ["APEX_REDIS"], "default", key), key)))
