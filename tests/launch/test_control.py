"""`stop` and `status --watch` that come before the run is under way."""

import shutil
import signal

import pytest

from tests.processes import ENDLESS, ROOT, read_summary, wait_for

SLOW_START = ["--set=env.id=tests.launch.hazards:SlowStart", *ENDLESS]


def test_a_learner_that_is_still_starting_is_stopped_and_watched(shell, redis, tmp_path):
    env = {"APEX_REDIS": redis.url}
    watch = shell("status", "--watch", env=env)
    watch.wait_to_say("waiting for a run")
    (tmp_path / "hold").touch()
    learner = shell("learner", "apex/cartpole", "--run-dir=run", *SLOW_START, env=env)
    wait_for((tmp_path / "waiting").exists)
    assert "asked the run to stop" in shell("stop", env=env).expect(0).stderr
    (tmp_path / "hold").unlink()
    learner.expect(0)
    assert read_summary(tmp_path / "run")["stop_reason"] == "stopped"
    assert "ended by stopped" in watch.expect(0).stdout


@pytest.mark.parametrize("command", [["train"], ["train", "--serial"], ["learner"]])
def test_a_run_that_is_being_resumed_is_stopped_and_watched(shell, redis, tmp_path, command):
    first = ["apex/cartpole", "--run-dir=run", "--serial", *SLOW_START, "--set=stop.updates=1"]
    shell("train", *first).expect(0)
    watch = shell("status", "--run-dir=run", "--watch")
    watch.wait_to_say("the run has ended; waiting")
    (tmp_path / "hold").touch()
    arguments = ["--run-dir=run", "--resume", "--set=stop.updates=null"]
    resumed = shell(*command, *arguments, env={"APEX_REDIS": redis.url})
    wait_for((tmp_path / "waiting").exists)
    assert "asked the run to stop" in shell("stop", "--run-dir=run").expect(0).stderr
    (tmp_path / "hold").unlink()
    resumed.expect(0)
    assert read_summary(tmp_path / "run")["stop_reason"] == "stopped"
    assert "ended by stopped" in watch.expect(0).stdout
    assert not [*(tmp_path / "run").rglob("apex-zmq.*"), *tmp_path.glob("run/stop")]


def test_a_stop_just_after_a_new_train_stops_it_or_fails(shell, tmp_path):
    train = shell("train", "apex/cartpole", "--run-dir=run", "--serial", *ENDLESS)
    if shell("stop", "--run-dir=run").process.wait() == 0:
        train.expect(0, 60)
        assert read_summary(tmp_path / "run")["stop_reason"] == "stopped"


def test_stop_fails_for_an_unknown_run_and_leaves_an_ended_one_alone(shell, redis, tmp_path):
    shutil.copytree(ROOT / "tests/stored/v1-apex", tmp_path / "run")
    unknown, ended = shell("stop", "--redis", redis.url), shell("stop", "--run-dir=run")
    assert "knows no run named 'default'" in unknown.expect(1).stderr
    assert "nothing is running" in ended.expect(0).stderr
    assert not (tmp_path / "run/stop").exists()


def test_ctrl_c_ends_a_watch_that_waits(shell):
    watch = shell("status", "--run-dir=run", "--watch")
    watch.wait_to_say("waiting for a run")
    watch.process.send_signal(signal.SIGINT)
    watch.expect(0)
