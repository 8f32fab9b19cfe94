"""An orderly end keeps the replay, and a resume says what it has lost."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import apex_zmq
from apex_zmq.replay import snapshots
from tests.processes import BRISK, ENDLESS, read_summary, wait_for_updates

TINY = {
    "env": {"id": "CartPole-v1"},
    "network": {"hidden": [4]},
    "replay": {"warmup_steps": 50},
    "evaluation": {"episodes": 0},
    "stop": {"updates": 2},
}


def resume(run_dir, updates, **overrides):
    overrides = {"stop.updates": updates, **overrides}
    return apex_zmq.train(None, run_dir, overrides, serial=True, resume=True)


@pytest.mark.parametrize("end", ["limit", "Ctrl-C", "error"])
def test_a_serial_run_goes_on_with_all_its_steps(tmp_path, caplog, end):
    def callback(report):
        if report["updates"] and end == "Ctrl-C":
            os.kill(os.getpid(), signal.SIGINT)
        if report["updates"] and end == "error":
            raise ZeroDivisionError

    sets = {"stop.updates": 2 if end == "limit" else 10**6, "learner.metrics_seconds": 0.05}
    try:
        apex_zmq.train(TINY, tmp_path, sets, serial=True, callback=callback)
    except ZeroDivisionError:
        assert end == "error"
    before = read_summary(tmp_path)
    after = resume(tmp_path, before["updates"] + 1)
    assert after["replay_size"] == after["env_steps"] > before["env_steps"] > 0
    assert "has lost" not in caplog.text


def test_train_keeps_it_over_ctrl_c_and_says_when_it_is_gone(shell, tmp_path):
    run_dir, quick = tmp_path / "run", ["--set=evaluation.episodes=0", *BRISK]
    first = shell("train", "apex/cartpole", "--run-dir=run", *ENDLESS, *quick)
    wait_for_updates(run_dir)
    first.process.send_signal(signal.SIGINT)
    first.expect(0)
    before = read_summary(run_dir)
    after = resume(run_dir, before["updates"] + 1)
    assert after["replay_size"] >= before["replay_size"] > 0

    shutil.rmtree(run_dir / "replay")
    limit, steps = f"--set=stop.updates={after['updates'] + 1}", f"{after['replay_size']:,}"
    said = shell("train", "--run-dir=run", "--resume", limit).expect(0).stderr
    assert said.count(f"has lost {steps} of the replay's {steps} steps") == 1


def test_a_stored_run_without_snapshots_still_makes_none(tmp_path, caplog):
    run_dir = shutil.copytree(Path(__file__).parent.parent / "stored/v1-apex", tmp_path / "run")
    resume(run_dir, 9)
    assert not (run_dir / "replay").exists()
    assert "since checkpoint.replay is false. The replay starts empty" in caplog.text


def test_a_disk_with_little_room_gets_the_checkpoint_and_no_snapshot(tmp_path, caplog, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(total=10**12, free=10**9)
    monkeypatch.setattr(snapshots.shutil, "disk_usage", lambda _: nearly_full)
    first = apex_zmq.train(TINY, tmp_path, serial=True)
    assert "too little room" in caplog.text
    assert not [path for path in (tmp_path / "replay").rglob("*") if path.is_file()]
    assert resume(tmp_path, 3)["updates"] == 3
    assert f"has lost {first['replay_size']:,} of the replay's" in caplog.text


def test_a_folder_that_cannot_be_made_stops_only_a_run_that_asked_for_snapshots(tmp_path, caplog):
    (tmp_path / "replay").write_text("mine")
    assert apex_zmq.train(TINY, tmp_path, serial=True)["updates"] == 2
    assert "The replay will not be saved" in caplog.text
    with pytest.raises(apex_zmq.ConfigError, match=r"checkpoint\.replay: cannot use"):
        resume(tmp_path, 3, checkpoint={"replay": True})
    assert (tmp_path / "replay").read_text() == "mine"


def test_lost_updates_are_counted_and_a_queue_has_no_steps_to_lose(tmp_path, caplog):
    sets = {"stop.updates": 2, "evaluation.episodes": 0}
    apex_zmq.train("impala/cartpole", tmp_path, sets, serial=True)
    (tmp_path / "checkpoints/last.safetensors").unlink()
    resume(tmp_path, 3)
    assert "has lost the 2 updates since the last checkpoint" in caplog.text
    assert "of the replay's" not in caplog.text
    assert not (tmp_path / "replay").exists()
