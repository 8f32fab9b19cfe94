"""Whole runs whose environments are other programs."""

import json
import re
import socket
import statistics
import sys

import onnxruntime
import pytest

from apex_zmq.storage.checkpoint import Checkpoint
from tests.external.building import CPP, build_cartpole
from tests.processes import ROOT, free_port, latest, read_summary, wait_for, wait_to_train

CLIENT = {"PYTHONPATH": str(ROOT / "clients/python")}


def test_the_cpp_cartpole_learns_and_is_then_served_with_a_key(shell, tmp_path):
    program, port = build_cartpole(tmp_path), free_port()
    address, sets = (
        f"tcp://127.0.0.1:{port}",
        [f"--set=actors.port={port}", "--set=stop.eval_return=100"],
    )
    train = shell("train", CPP / "cartpole.yaml", "--run-dir=run", *sets)
    for command in [train, *[shell.start([program, address]) for _ in range(4)]]:
        command.expect(0)
    assert read_summary(tmp_path / "run")["stop_reason"] == "eval_return"
    shell("keygen", "key", "--for-clients=client.key").expect(0)
    server = shell("serve", "run", f"--port={port}", "--key-file=key")
    returns = shell.start([program, address, "10", "client.key"]).expect(0).stdout.split()
    assert statistics.fmean(map(int, returns)) > 60  # random play lasts about 22 steps
    server.process.terminate()
    server.expect(0)


def test_the_page_runs_as_written_on_one_client_that_init_and_check_leave_alone(shell, tmp_path):
    page, port = (ROOT / "docs/clients.md").read_text(), free_port()
    config, code = (re.findall(rf"(?s)```{kind}\n(.*?)```", page)[0] for kind in ("yaml", "python"))
    (tmp_path / "page.yaml").write_text(config.replace("5600", str(port)))
    spaces = [
        f"--set=env.{line}".replace(": ", "=", 1) for line in re.findall(r"\w+_space: .*", config)
    ]
    with socket.create_server(("127.0.0.1", port)) as taken:
        shell("init", "external", *spaces, f"--set=actors.port={port}").expect(0)
        assert (
            f"up to 256 at tcp://127.0.0.1:{port}" in shell("check", "config.yaml").expect(0).stdout
        )
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()
    train = shell("train", "page.yaml", "--run-dir=run", "--set=replay.warmup_steps=200")
    client = shell.start([sys.executable, "-c", code.replace("5600", str(port))], CLIENT)
    assert client.expect(0).stdout == "the run has ended\n"
    train.expect(0)
    assert (
        Checkpoint.load(tmp_path / "run/checkpoints/best.safetensors").counters["eval_score"] == 20
    )
    shell("export", "run").expect(0)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["apex_zmq"])
    assert metadata["observation_space"]["observation"]["shape"] == [3]
    assert (metadata["action_space"]["counts"], metadata["run"]["name"]) == ([2], "run")


@pytest.mark.parametrize("algorithm", ["r2d2", "impala"])
def test_gymnasium_clients_outlive_the_actor_the_learner_and_each_other(
    shell, redis, tmp_path, algorithm
):
    def role(*arguments):
        return shell(*arguments, env={"APEX_REDIS": redis.url})

    port, run_dir = free_port(), tmp_path / "run"
    sets = [
        "env={id: external, observation_space: {type: Box, shape: [4]}}",
        "env.action_space={type: Discrete, n: 2}",
    ]
    sets += [
        f"actors={{port: {port}, envs: 4}}",
        "learner.metrics_seconds=0.2",
        "stop={eval_return: null, env_steps: null}",
    ]
    learner = role(
        "learner", f"{algorithm}/cartpole", "--run-dir=run", *(f"--set={x}" for x in sets)
    )
    _, actor = role("replay"), role("actor")
    runner = [sys.executable, "-m", "apex_zmq_client", f"tcp://127.0.0.1:{port}", "CartPole-v1"]
    clients = shell.start([*runner, "--processes=3"], CLIENT)
    wait_to_train(run_dir, 10)
    wait_for(lambda: latest(run_dir).get("clients") == 3)
    first, *others = clients.descendants()
    first.kill()
    actor.kill()
    role("actor")
    wait_to_train(run_dir, 10)
    learner.kill()
    learner = role("learner", "--run-dir=run", "--resume")
    learner.wait_to_say("resuming")
    wait_to_train(run_dir, 10)
    assert {*others} < {*clients.descendants()}
    role("stop").expect(0)
    assert "the run has ended" in clients.expect(0).stderr
