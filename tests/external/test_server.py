"""What the server makes of clients that come, go and misbehave."""

import time
from contextlib import closing

import msgpack
import numpy as np
import pytest

from apex_zmq.actor.client_evaluation import ClientEvaluation
from apex_zmq.external.server import MOST_STRIKES
from tests.external.hosting import Host
from tests.pipeline import parameters_of


@pytest.fixture
def host():
    with closing(Host()) as host:
        yield host


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize("seed", range(3))
def test_no_mishap_stores_a_false_transition_or_scores_a_broken_episode(host, seed):
    """An observation is the count of all steps, and the action that truly led to it."""
    rng, clients, whole, count = (
        np.random.default_rng(seed),
        [host.connect() for _ in range(3)],
        [],
        0,
    )
    playing, true = {}, set()  # by client: its observation, its action and its return, if whole
    for _ in range(400):
        client, count = clients[number := rng.integers(3)], count + 1
        mishap = rng.choice(
            ["die", "reset", "miss", "nonsense", "repeat", "override", ""], p=[0.02] * 6 + [0.88]
        )
        if mishap == "die":
            client.socket.close()
            clients[number] = client = host.connect()
            host.until(lambda: host.server.clients < 3)
        if number not in playing or mishap == "reset":
            playing[number] = (count, client.call("reset", [count, -1])["action"], 0)
            continue
        before, action, total = playing.pop(number)
        if mishap == "miss":
            action, client.ticket = (action + 1) % 3, None
        elif mishap == "nonsense":
            assert "error" in client.call("step", [1, 2, 3])
        elif mishap == "repeat":
            client.socket.send(client.sent)
        info = {"executed_action": (action := (action + 1) % 3)} if mishap == "override" else {}
        is_joined, ends = mishap not in ("die", "miss", "nonsense"), bool(rng.random() < 0.2)
        answer = client.call("step", [count, action], terminated=ends, info=info)
        assert ("notice" in answer, answer["action"] is None) == (not is_joined, ends)
        true |= {(before, action, count)} if is_joined else set()
        total = total + 1 if is_joined and total is not None else None
        whole += [total] if ends and total else []
        playing |= {} if ends else {number: (count, answer["action"], total)}
    host.step()
    assert host.actor.progress().returns == whole
    stored = [(seen[0], action, after[0]) for seen, action, after in host.transitions()]
    assert sorted(stored) == sorted(true)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"protocol": 2}, "protocol version 2; this is 1"),
        ({"type": ["step"]}, "not reset or step"),
        ({"observation": "high"}, "expected the shape (2,)"),
        ({"observation": [0, float("nan")]}, "nan at index 1"),
        ({"observation": msgpack.ExtType(1, b"|O8\x00")}, "no valid msgpack"),
        ({"reward": None}, "the reward None"),
        ({"reward": 1e300}, "expected a finite float32"),
        ({"info": {"executed_action": 3}}, "outside its space"),
        ({"info": {"deep": nested(20)}}, "nests more than 16 deep"),
        ({"info": {"wide": bytes(70_000)}}, "the limit is 65,556"),
        ({"protocol": nested(400)}, "nests more than 16 deep"),
        ({"id": "first"}, "no map with an integer id"),
    ],
)
def test_nonsense_is_refused_with_its_cause_and_costs_no_other_client(host, fields, said):
    good, bad = host.connect(), host.connect()
    for client in (good, bad):
        client.call("reset", [0, 0])
    assert said in bad.call("step", **{"observation": [1, 0]} | fields)["error"]
    assert "notice" not in good.call("step", [1, 0])
    assert (host.server.refusals, host.actor.envs.faults) == (1, 1)


def test_a_client_too_many_gets_the_place_of_one_that_hangs():
    with closing(Host({"restart.hung_seconds": 1}, clients=1)) as host:
        first, second = host.connect(), host.connect()
        first.call("reset", [0, 0])
        assert "all 1 places" in second.call("reset", [0, 0])["error"]
        host.until(lambda: not host.server.clients)
        assert "action" in second.call("reset", [0, 0])
        second.socket.close()
        host.until(lambda: not host.server.clients)
        assert "was silent for over 1 s" in first.call("step", [1, 0])["notice"]


def test_a_flood_and_a_huge_message_are_cut_off_while_another_client_is_served(host):
    good, flooder, giant = (host.connect() for _ in range(3))
    good.call("reset", [0, 0])
    giant.call("reset", [0, 0])
    giant.socket.send(bytes(9 << 20))
    began = time.monotonic()
    for _ in range(900):
        flooder.socket.send(b"\xc1")
    while host.server.refusals < 600:
        assert "notice" not in good.call("step", [1, 0])
    answers = sum(1 for _ in iter(lambda: flooder.socket.poll(0) and flooder.socket.recv(), 0))
    assert answers <= MOST_STRIKES * (2 + time.monotonic() - began)
    host.until(lambda: host.server.clients == 1)


def test_evaluation_takes_whole_greedy_episodes_of_one_client_and_trains_on_none():
    settings = {"episodes": 3, "max_steps": 4, "confirm_episodes": 0}
    with closing(Host({"evaluation": settings})) as host:
        evaluation, found = ClientEvaluation(host.resolved, host.server.evaluation), []
        host.on_step = lambda: found.extend(filter(None, [evaluation.take_turn()]))
        evaluation.offer(parameters_of(host.resolved.algorithm(), version=7), 0)
        client, actions = host.connect(), set()
        for length in (2, 0, 6, 3):  # the second is given up, and the third is too long
            actions.add(client.call("reset", [0, 0])["action"])
            for step in range(1, length + 1):
                client.call("step", [step, 0], truncated=step == length)
        host.until(lambda: found)
        scores = found[0].scores
        assert (sorted(scores.returns), scores.faulted_episodes, scores.capped_episodes) == (
            [2, 3, 4],
            1,
            1,
        )
        assert (found[0].parameters.version, len(actions)) == (7, 1)
        assert [seen[0] for seen, *_ in host.transitions()] == [4, 5]


def test_an_evaluation_whose_episodes_never_end_gives_the_client_back_to_training():
    with closing(Host({"evaluation.episodes": 2})) as host:
        evaluation = ClientEvaluation(host.resolved, host.server.evaluation)
        host.on_step = evaluation.take_turn
        evaluation.offer(parameters_of(host.resolved.algorithm(), version=1), 0)
        client = host.connect()
        for _ in range(10):
            client.call("reset", [0, 0])
            client.call("step", [1, 0], terminated=None)
        assert (evaluation.envs.faults, host.actor.env_steps) == (3, 6)


def test_a_connection_that_is_dropped_for_its_first_message_is_counted(host):
    host.connect().socket.send(bytes(9 << 20))
    host.until(lambda: host.server.refusals)
    assert (host.server.refusals, host.server.clients) == (1, 0)
