"""How a run ends: by signals, on a slow or full disk, and with simulators left behind."""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.system.signals import PATIENCE_SECONDS, Interrupt
from tests.processes import (
    BRISK,
    ENDLESS,
    ROOT,
    free_port,
    is_alive,
    latest,
    read_summary,
    wait_for,
    wait_for_updates,
)

SLOW_DISK = ["--set=network.torso=tests.launch.hazards:SlowDisk", *BRISK, *ENDLESS]
SLOW_DISK += ["--set=checkpoint.every_seconds=1e6"]

LOOP = """
import apex_zmq

for number in range(2):
    overrides = {{"stop": {{"eval_return": None, "env_steps": None, "seconds": 300}}}}
    apex_zmq.train("apex/cartpole", f"run-{{number}}", overrides, serial={serial})
"""


def press_ctrl_c_twice(command):
    command.process.send_signal(signal.SIGINT)
    command.wait_to_say("stopping, once the last checkpoint is saved")
    command.process.send_signal(signal.SIGINT)


def expect_saved(run_dir, reason):
    summary, saved = (
        read_summary(run_dir),
        Checkpoint.load(run_dir / "checkpoints/last.safetensors"),
    )
    assert (summary["stop_reason"], summary["updates"]) == (reason, saved.counters["updates"])
    assert summary["updates"] > 0


def roles(command, name):
    return [child for child in command.descendants() if is_alive(child) and is_role(child, name)]


def is_role(process, name):
    with suppress(psutil.NoSuchProcess):
        return process.name() == f"apex-{name}" or process.cmdline()[3:5] == ["apex_zmq", name]


@pytest.mark.parametrize("serial", [True, False])
def test_sigterm_ends_a_script_once_its_run_is_saved(shell, tmp_path, serial):
    script = shell.start([sys.executable, "-c", LOOP.format(serial=serial)], {"PYTHONPATH": ROOT})
    wait_for_updates(tmp_path / "run-0")
    children = script.descendants()
    script.process.terminate()
    script.expect(-signal.SIGTERM)
    expect_saved(tmp_path / "run-0", "interrupted")
    assert not (tmp_path / "run-1").exists()
    assert not any(map(is_alive, children))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_callers_own_handler_gets_the_signal_afterwards(number):
    heard = []
    previous = signal.signal(number, lambda number, _: heard.append(number))
    try:
        with Interrupt() as interrupt:
            signal.raise_signal(number)
        assert (interrupt.requested, heard) == (True, [])
        interrupt.resend_termination()
        assert heard == [number]
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize("mode", [[], ["--serial"]])
def test_a_second_ctrl_c_waits_for_a_slow_checkpoint(shell, tmp_path, mode):
    (tmp_path / "hold").touch()
    train = shell("train", "apex/cartpole", "--run-dir=run", *SLOW_DISK, *mode)
    wait_for_updates(tmp_path / "run")
    press_ctrl_c_twice(train)
    train.wait_to_say("the checkpoint is saved first")
    wait_for((tmp_path / "waiting").exists)
    time.sleep(PATIENCE_SECONDS + 1)
    (tmp_path / "hold").unlink()
    train.expect(0)
    expect_saved(tmp_path / "run", "interrupted")


def test_a_second_ctrl_c_ends_a_run_whose_learner_is_stuck(shell, tmp_path):
    train = shell("train", "apex/cartpole", "--run-dir=run", *BRISK, *ENDLESS)
    wait_for_updates(tmp_path / "run")
    children, (learner,) = train.descendants(), roles(train, "learner")
    learner.suspend()
    press_ctrl_c_twice(train)
    assert "learner was killed" in train.expect(1, 60).stderr
    assert not any(map(is_alive, children))


def test_a_second_ctrl_c_ends_a_serial_run_that_is_stuck(shell, tmp_path):
    (tmp_path / "hold").touch()
    sets = ["--set=env.id=tests.launch.hazards:Stuck", "--set=actors.parallel=false"]
    train = shell("train", "apex/cartpole", "--run-dir=run", "--serial", *sets)
    wait_for((tmp_path / "waiting").exists)
    press_ctrl_c_twice(train)
    train.expect(1, 60)
    assert (tmp_path / "run/summary.json").exists()


def test_finished_roles_start_again_only_if_the_learner_dies_before_it_has_saved(shell, tmp_path):
    (tmp_path / "hold").touch()
    # With a final evaluation, the learner would save before it ends the other roles.
    sets = [*SLOW_DISK, "--set=stop.updates=20", "--set=evaluation.episodes=0"]
    train = shell("train", "apex/cartpole", "--run-dir=run", *sets)
    wait_for((tmp_path / "waiting").exists)
    wait_for(lambda: not (roles(train, "actor") or roles(train, "replay")))
    time.sleep(1.5)  # a restart would come after 0.5 s
    assert "starting it again" not in train.stderr
    (learner,) = roles(train, "learner")
    learner.kill()
    (tmp_path / "hold").unlink()
    train.expect(0)
    expect_saved(tmp_path / "run", "updates")


def test_a_full_disk_at_the_limit_ends_the_run_and_is_named(shell):
    sets = ["--set=network.torso=tests.launch.hazards:FullDisk", "--set=stop.updates=20"]
    said = shell("train", "apex/cartpole", "--run-dir=run", *sets).expect(1).stderr
    assert "last.safetensors: File too large" in said
    assert "starting it again" not in said


@pytest.mark.parametrize("mode", ["--set=actors.parallel=false", "--set=actors.parallel=true"])
def test_no_simulator_outlives_train(shell, tmp_path, mode):
    sets = ["--set=env.id=tests.launch.hazards:Launcher", "--set=actors.envs=2", *BRISK, *ENDLESS]
    train = shell("train", "apex/cartpole", "--run-dir=run", mode, *sets)
    wait_for((tmp_path / "crashed").is_symlink)
    if mode.endswith("false"):  # so the actor has died, and its successor may need the simulator
        wait_for(lambda: not lives(os.readlink(tmp_path / "crashed")))
        assert train.process.poll() is None
    train.process.terminate()
    train.process.wait()
    wait_for(lambda: not any(map(lives, (tmp_path / "simulators").read_text().split())), 10)


def test_no_simulator_outlives_a_serial_run_that_segfaults(shell, tmp_path):
    sets = ["--set=env.id=tests.launch.hazards:Launcher", "--set=actors.parallel=false"]
    shell("train", "apex/cartpole", "--run-dir=run", "--serial", *sets).expect(-signal.SIGSEGV)
    wait_for(lambda: not any(map(lives, (tmp_path / "simulators").read_text().split())), 10)


def lives(pid):
    with suppress(psutil.NoSuchProcess):
        return is_alive(psutil.Process(int(pid)))


def test_the_slurm_script_outlasts_the_checkpoint(shell, tmp_path):
    tools, script = tmp_path / "tools", ROOT / "scripts/slurm.sbatch"
    tools.mkdir()
    # Stand-ins for Slurm, and wrappers that keep the servers on loopback and on a free port.
    port = free_port()
    for name, text in {
        "srun": 'exec "$@"',
        "redis-server": f'PATH=${{PATH#*:}} exec redis-server "$1" --bind 127.0.0.1 --port {port}',
        "apex-zmq": f"""export APEX_REDIS=${{APEX_REDIS%:*}}:{port}
            exec {ROOT}/bin/apex-zmq "${{@/0.0.0.0/127.0.0.1}}" """,
    }.items():
        (tools / name).write_text(f"#!/bin/bash\n{text}\n")
        (tools / name).chmod(0o755)
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "ALLOW_IMPORT": "tests.launch.hazards"}
    env |= {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "127.0.0.1", "SLURM_CPUS_ON_NODE": "1"}
    (tmp_path / "hold").touch()
    job = shell.start(["setsid", "bash", script, "run", "apex/cartpole", *SLOW_DISK], env)
    wait_for(lambda: latest(tmp_path / "run").get("updates"))
    children, (learner,) = job.descendants(), roles(job, "learner")
    os.killpg(job.process.pid, signal.SIGTERM)
    wait_for((tmp_path / "waiting").exists)
    wait_for(lambda: [child for child in children if is_alive(child)] == [learner])
    assert job.process.poll() is None
    (tmp_path / "hold").unlink()
    job.expect(0)
    expect_saved(tmp_path / "run", "interrupted")
    assert not [*tmp_path.glob(".apex-zmq-*")]
    assert "\n#SBATCH --mem=0\n" in script.read_text()
