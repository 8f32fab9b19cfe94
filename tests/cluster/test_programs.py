"""The roles as separate programs, around a real Redis."""

import signal
import socket
import subprocess
import sys

import pytest

from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.transport.records import Parameters
from apex_zmq.transport.store_client import StoreClient
from tests.processes import ROOT, is_alive, read_summary, wait_for, wait_for_updates


def test_roles_start_in_any_order_say_what_they_wait_for_and_stop_together(
    role, learner, idle_redis, tmp_path
):
    actors, evaluator = role("actor", "--processes=2"), role("evaluator")
    actors.wait_to_say(f"waiting for Redis at 127.0.0.1:{idle_redis.port}")
    idle_redis.start()
    evaluator.wait_to_say("waiting for a learner")
    assert role("status", "--json").json()["state"] == "waiting for a learner"
    trainer = learner()
    for waiting in (trainer, actors):
        waiting.wait_to_say("waiting for the replay")
    replay = role("replay")

    def busy():
        status = role("status", "--json").json()
        lags = [actor["policy_lag"] for actor in status["actors"]]
        fresh = len(lags) == 2 and max(lags) < status["updates"]  # so each has new weights
        return fresh and status["eval_return"] and status

    names = {role["name"] for role in wait_for(busy)["roles"]}
    assert names == {"actor-0", "actor-1", "evaluator", "learner", "replay"}
    assert "actor-1" in role("status").expect(0).stdout
    children = actors.descendants()
    role("stop").expect(0)
    for command in (trainer, replay, actors, evaluator):
        command.expect(0, 30)
    assert not any(map(is_alive, children))
    assert read_summary(tmp_path / "run")["stop_reason"] == "stopped"
    assert role("status", "--json").json()["state"] == "ended"


def test_a_stop_condition_ends_every_role_and_leaves_the_name_free(role, learner, redis, tmp_path):
    for run_dir in ("first", "second"):
        others = [role("replay"), role("actor")]
        for other in others:
            other.wait_to_say("waiting for a learner")
        for command in (learner("--set=stop.updates=20", run_dir=run_dir), *others):
            command.expect(0)
        assert read_summary(tmp_path / run_dir)["updates"] == 20


@pytest.mark.parametrize(("gone", "number"), [("replay", signal.SIGINT), ("redis", signal.SIGTERM)])
def test_a_signal_ends_a_role_whose_peer_is_gone(role, learner, redis, tmp_path, gone, number):
    replay = role("replay")
    others = [learner(), role("actor"), role("evaluator")]
    wait_for_updates(tmp_path / "run")
    replay.process.send_signal(signal.SIGSTOP)  # so that messages queue up
    others[1].wait_to_say("waiting for the replay")
    if gone == "redis":
        redis.close()
    else:
        replay.process.kill()
    for command in reversed(others):
        command.process.send_signal(number)
        command.expect(0, 5)
    saved = Checkpoint.load(tmp_path / "run/checkpoints/last.safetensors")
    assert saved.counters["updates"] == read_summary(tmp_path / "run")["updates"] > 0


def test_a_diverged_learner_publishes_no_nan_and_ends_every_role(role, learner, redis, tmp_path):
    others = [role("replay"), role("actor")]
    trainer = learner("--set=algorithm.learning_rate=1e30")
    for command in (trainer, *others):
        assert "NaN or infinite" in command.expect(1).stderr
    published = StoreClient(redis.url, "default").read(Parameters).weights
    saved = Checkpoint.load(tmp_path / "run/checkpoints/last.safetensors").arrays["network"]
    assert all(abs(array).max() < float("inf") for array in (*published.values(), *saved.values()))


def test_roles_refuse_what_does_not_fit_the_run(role, learner, redis, tmp_path):
    learner("--set=env.id=tests.toys:Script-v0")
    assert "--allow-import tests.toys" in role("actor").expect(2).stderr
    message = "env.id is CartPole-v1 here, and tests.toys:Script-v0 at the learner"
    assert message in role("actor", "apex/cartpole").expect(2).stderr
    own = (tmp_path / "run/config.yaml").read_text().replace("- 128", "- 8")
    (tmp_path / "own.yaml").write_text(own)
    assert "hidden is [8, 8] here, and [128, 128] at" in role("actor", "own.yaml").expect(2).stderr
    assert "has a learner" in role("learner", "--run-dir=run", "--resume").expect(2).stderr
    assert "already has a learner" in learner(run_dir="other").expect(2).stderr
    assert "knows no run named 'other'" in role("status", "--run=other").expect(1).stderr


def test_a_taken_port_is_named(role):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on" in role("replay", f"--actor-port={port}").expect(2).stderr


def test_the_replay_loads_no_torch():
    code = "import sys, apex_zmq.cli, apex_zmq.replay.program; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"
