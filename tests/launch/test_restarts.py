"""Children of `train` and `actor --processes` that crash, hang or dawdle."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from redis import AuthenticationError, Redis

import apex_zmq
from tests.pipeline import toy
from tests.processes import BRISK, ENDLESS, is_alive, latest, read_summary, wait_for, wait_to_train


def trouble(kind, once):
    return f"--set=env={{id: 'tests.toys:Trouble-v0', kwargs: {{kind: {kind}, once: {once}}}}}"


def is_nameless(descriptor):
    with suppress(FileNotFoundError):
        return descriptor.readlink().name.endswith("(deleted)")


def test_train_starts_each_killed_child_again_and_needs_no_temp_folder(shell, tmp_path):
    (temp := tmp_path / ("long" * 40)).mkdir()
    sets = ["--set=env.id=tests.toys:Spawner", "--set=actors.envs=2", *BRISK, *ENDLESS]
    train = shell(
        "train", "apex/cartpole", "--run-dir=run", *sets, env={"TMPDIR": temp}, fresh=True
    )
    run_dir = tmp_path / "run"

    def pids():
        return {role["role"]: role["pid"] for role in latest(run_dir).get("roles", [])}

    wait_to_train(run_dir)
    (redis,) = [child for child in train.descendants() if "redis" in child.name()]
    (address,) = {connection.laddr for connection in redis.net_connections()}
    assert address.ip == "127.0.0.1"
    with pytest.raises(AuthenticationError):
        Redis(*address).ping()
    shutil.rmtree(temp)
    before = wait_for(lambda: len(pids()) == 4 and pids())
    simulators = psutil.Process(before["actor"]).children()
    redis.kill()
    for name in ("replay", "actor"):
        psutil.Process(before[name]).kill()
    wait_for(
        lambda: all(pids().get(name, 0) not in (0, before[name]) for name in ("replay", "actor"))
    )
    wait_to_train(run_dir)
    assert [*map(is_alive, simulators)] == [False, False]
    psutil.Process(before["learner"]).parent().kill()  # the fork server, and so all that it forked
    wait_for(lambda: pids().get("learner", 0) not in (0, before["learner"]))
    wait_to_train(run_dir)
    shell("stop", "--run-dir=run").expect(0)
    assert "learner was killed by signal 9 (Killed); starting it again" in train.expect(0).stderr
    assert read_summary(run_dir)["stop_reason"] == "stopped"


@pytest.mark.parametrize(
    ("kind", "message", "is_restarted"),
    [
        ("raise", "on fire", False),
        ("crash", r"signal 11.*toys.py", True),
        ("hang", r"no answer in 2 s.*toys.py", False),
    ],
)
def test_an_actor_that_always_fails_ends_the_run_with_the_cause(
    tmp_path, caplog, kind, message, is_restarted
):
    overrides = {"restart": {"tries": 2, "hung_seconds": 2 if kind == "hang" else 120}}
    overrides["actors"] = {"envs": 2, "parallel": kind == "hang"}
    overrides["evaluation.episodes"] = 0
    config = toy("Trouble", kind=kind, doom=str(tmp_path / "config.yaml"))
    with pytest.raises(apex_zmq.RunError, match=f"(?s)^actor-process-0 .*{message}"):
        apex_zmq.train(config, tmp_path, overrides)
    assert ("starting it again in 0.5 s" in caplog.text) == is_restarted
    assert read_summary(tmp_path)["stop_reason"] == "error"


@pytest.mark.parametrize(
    ("kind", "message"), [("exit", "SystemExit"), ("eof", "simulator hung up")]
)
def test_no_way_to_fail_passes_for_a_clean_exit(shell, kind, message):
    sets = [trouble(kind, "null"), "--set=env.kwargs.doom=run/config.yaml", "--set=restart.tries=2"]
    train = shell("train", "apex/cartpole", "--serial", "--run-dir=run", *sets)
    assert message in train.expect(1).stderr


def test_a_run_goes_on_without_its_evaluator_unless_it_then_has_no_end(shell, tmp_path):
    sets = ["--set=env.id=tests.launch.hazards:NoEvaluator", "--set=restart.tries=1", *BRISK]
    sets += ["--set=actors.parallel=false", "--set=stop.env_steps=null"]
    said = shell("train", "apex/cartpole", *sets).expect(1).stderr
    assert "error: evaluator exited with status 1" in said

    train = shell("train", "apex/cartpole", "--run-dir=run", *sets, "--set=stop.seconds=300")
    train.wait_to_say("training goes on without evaluation")
    wait_to_train(tmp_path / "run")
    train.process.terminate()
    assert train.expect(0).stderr.count("the licence is taken") == 1


def test_no_evaluator_is_started_for_no_episodes(tmp_path):
    overrides = {"evaluation.episodes": 0, "stop": {"updates": 5, "eval_return": None}}
    assert apex_zmq.train("apex/cartpole", tmp_path, overrides)["updates"] == 5
    assert not (tmp_path / "logs/evaluator.log").exists()


def test_the_others_go_on_beside_an_actor_that_takes_30_s_a_step(shell, tmp_path):
    sets = [trouble("dawdle", "once"), "--set=actors.count=2", *BRISK, *ENDLESS]
    train = shell("train", "apex/cartpole", "--run-dir=run", *sets)
    wait_for((tmp_path / "once").exists)
    wait_to_train(tmp_path / "run", 100)
    train.process.terminate()
    assert "starting it again" not in train.expect(0).stderr


def test_a_hosts_actor_is_started_again_and_all_end_with_the_run(shell, redis, tmp_path):
    env = {"APEX_REDIS": redis.url}
    sets = [trouble("crash", "once"), *BRISK, *ENDLESS]
    everyone = [shell("learner", "apex/cartpole", "--run-dir=run", *sets, env=env)]
    everyone.append(shell("replay", env=env))
    everyone.append(shell("actor", "--processes=2", "--allow-import=tests.toys", env=env))
    everyone[-1].wait_to_say("(Segmentation fault); starting it again")
    wait_for(lambda: "actor-2" in [actor["name"] for actor in latest(tmp_path / "run")["actors"]])
    files = Path(f"/proc/{everyone[-1].process.pid}/fd").iterdir()
    weights_bytes = 4 * 128 * 128
    assert any(file.stat().st_size > weights_bytes for file in files if is_nameless(file))
    shell("stop", env=env).expect(0)
    for command in everyone:
        command.expect(0)
