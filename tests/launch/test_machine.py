"""`bin/train` with its child processes."""

import os
import shutil
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex_zmq
from apex_zmq.storage.checkpoint import Checkpoint
from tests.pipeline import quick_config
from tests.processes import (
    BRISK,
    ENDLESS,
    is_alive,
    read_metrics,
    read_summary,
    wait_for,
    wait_for_updates,
)

FIELDS = {"env_steps", "updates", "samples_trained", "steps_dropped", "episodes", "episode_return"}
FIELDS |= {"eval_return", "wall_seconds", "replay_size", "actors"}


def test_it_learns_and_leaves_a_whole_run_directory(shell, tmp_path):
    run_dir = tmp_path / "my run; $(x) 100%"
    settings = ["--set=stop.eval_return=150", "--set=actors.count=2"]
    train = shell("train", "apex/cartpole", "--run-dir", run_dir, *settings)
    wait_for(lambda: read_metrics(run_dir))
    children = train.descendants()
    assert "private redis-server" in train.expect(0).stderr
    assert not any(map(is_alive, children))
    names = {"config.yaml", "metrics.jsonl", "tensorboard", "checkpoints", "logs", "summary.json"}
    names |= {"evaluations.jsonl", "provenance.json", "replay"}
    assert {path.name for path in run_dir.iterdir()} == names

    summary = read_summary(run_dir)
    assert summary["stop_reason"] == "eval_return"
    assert summary["env_steps"] == sum(actor["env_steps"] for actor in summary["actors"])
    # How far the actors may lead follows the machine's speed, so only this side is certain.
    assert 0 < summary["samples_trained"] <= 8 * (summary["env_steps"] - 2500) + 128
    status = shell("status", "--run-dir", run_dir, "--json").json()
    for report in (summary, status, *read_metrics(run_dir)):
        assert report.keys() >= FIELDS
    tags = set(EventAccumulator(str(run_dir / "tensorboard")).Reload().Tags()["scalars"])
    assert tags >= {"run/loss", "run/mean_q", "run/steps_per_second", "roles_wait_share/learner"}
    assert tags >= {"actors_episode_return/actor-1", "actors_policy_lag/actor-0"}

    scores = shell("evaluate", run_dir, "--episodes=30", "--json").json()
    assert len(scores["returns"]) == 30
    assert scores["mean"] == pytest.approx(sum(scores["returns"]) / 30)
    assert scores["mean"] > 100


@pytest.mark.parametrize("algorithm", ["rainbow", "iqn", "r2d2", "dpg", "sac"])
def test_the_off_policy_family_trains_through_the_processes(tmp_path, algorithm):
    summary = apex_zmq.train(quick_config(algorithm), tmp_path, {"stop.updates": 50})
    assert summary["stop_reason"] == "updates"
    assert summary["messages_refused"] == summary["priorities_refused"] == 0
    policy, env = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path)
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))


def test_two_at_once_one_of_them_without_redis(shell, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("dirname", "readlink"):
        (tools / name).symlink_to(shutil.which(name))
    arguments = ["train", "apex/cartpole", "--set=stop.updates=50"]
    trains = [
        shell(*arguments),
        shell(*arguments),
        shell(*arguments, env={"PATH": str(tools)}, fresh=True),
    ]
    said = ["using the embedded store" in train.expect(0).stderr for train in trains]
    assert said == [False, False, True]
    assert [read_summary(run)["updates"] for run in (tmp_path / "runs").iterdir()] == [50] * 3


@pytest.mark.parametrize("how", ["interrupted", "stopped", "killed"])
def test_however_it_ends_a_checkpoint_is_saved_and_no_process_is_left(shell, tmp_path, how):
    train = shell("train", "apex/cartpole", "--run-dir=run", *BRISK, *ENDLESS)
    wait_for_updates(tmp_path / "run")
    children = train.descendants()
    if how == "stopped":
        assert shell("status", "--run-dir=run", "--json").json()["state"] == "running"
        shell("stop", "--run-dir=run").expect(0)
    else:
        train.process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGINT)
    train.expect(-signal.SIGKILL if how == "killed" else 0)
    wait_for(lambda: not any(map(is_alive, children)), 10)
    summary = read_summary(tmp_path / "run")
    assert summary["stop_reason"] == how.replace("killed", "interrupted")
    saved = Checkpoint.load(tmp_path / "run/checkpoints/last.safetensors")
    assert saved.counters["updates"] == summary["updates"] > 0


def test_ctrl_c_ends_a_run_whose_environment_hangs(shell, tmp_path):
    env = ["--set=env={id: 'tests.toys:Trouble-v0', kwargs: {kind: hang}}"]
    train = shell("train", "apex/cartpole", "--run-dir=run", *env)
    log = tmp_path / "run/logs/actor-process-0.log"
    wait_for(lambda: log.exists() and "hanging" in log.read_text())
    children = train.descendants()
    train.process.send_signal(signal.SIGINT)
    train.expect(0, 15)
    assert not any(map(is_alive, children))


def test_divergence_is_the_learners_failure_although_every_role_exits(tmp_path):
    with pytest.raises(apex_zmq.RunError, match=r"(?s)^learner exited with status 1.*NaN or inf"):
        apex_zmq.train("apex/cartpole", tmp_path, {"algorithm.learning_rate": 1e30})
    assert read_summary(tmp_path)["stop_reason"] == "diverged"


def test_the_python_function_returns_the_summary_and_no_step_is_lost(tmp_path):
    handler, environ = signal.getsignal(signal.SIGINT), dict(os.environ)
    summary = apex_zmq.train("apex/cartpole", tmp_path, {"stop.env_steps": 3000})
    assert summary == read_summary(tmp_path)
    assert summary["replay_size"] + summary["steps_dropped"] == summary["env_steps"] >= 3000
    assert (signal.getsignal(signal.SIGINT), dict(os.environ)) == (handler, environ)
