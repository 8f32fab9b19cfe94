import json
import logging

import pytest

import apex_zmq
from tests.processes import read_metrics


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


def test_weights_and_biases_gets_the_config_and_every_line(shell, tmp_path):
    sets = {"wandb.project": "ours", "stop.updates": 30, "env.info_metrics": ["hit.last"]}
    sets |= {
        "env.id": "tests.toys:Panel",
        "replay.warmup_steps": 99,
        "learner.metrics_seconds": 0.1,
    }
    shell(
        "train",
        "apex/cartpole",
        "--run-dir=run",
        *(f"--set={k}={json.dumps(v)}" for k, v in sets.items()),
    ).expect(0)
    (log,) = tmp_path.glob("run/wandb/offline-run-*/run-*.wandb")
    data, lines = log.read_bytes(), read_metrics(tmp_path / "run")
    assert all(
        text in data for text in (b"ours", b"tests.toys:Panel", b"info/hit.last", b"run/loss")
    )
    assert repr(lines[-1]["wall_seconds"]).encode() in data
    assert b"--run-dir" not in data  # and so no --redis


def test_loggers_that_fail_do_not_stop_training(tmp_path, caplog):
    (tmp_path / "tensorboard").write_text("a file in the folder's way")
    overrides = {"wandb.project": "no/such:name", "stop.updates": 5}
    with caplog.at_level(logging.WARNING):
        assert apex_zmq.train("apex/cartpole", tmp_path, overrides, serial=True)["updates"] == 5
    for name in ("tensorboard", "Weights & Biases"):
        assert caplog.text.count(f"{name}, and training goes on") == 1
