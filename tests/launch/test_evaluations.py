"""Every evaluation is recorded, the last weights are evaluated, and `best` can be trusted."""

import json
import logging
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.storage.run_dir import RunDirectory
from tests.pipeline import simulator, toy
from tests.processes import read_summary, wait_for

QUICK = {"replay.warmup_steps": 200, "network.hidden": [16], "algorithm.learning_rate": 5e-3}
ENDLESS_EPISODE = {"env.id": "Pendulum-v1", "env.kwargs.max_episode_steps": -1}


def lines_of(run_dir):
    return [json.loads(line) for line in (run_dir / "evaluations.jsonl").read_text().splitlines()]


def test_each_evaluation_is_recorded_at_the_step_of_its_weights(tmp_path):
    overrides = {"stop.env_steps": 24_000, "evaluation": {"episodes": 2, "max_steps": 50}}
    summary = apex_zmq.train("appo/cartpole", tmp_path, overrides, serial=True)
    lines = read_evaluations(RunDirectory(tmp_path))
    assert len(lines) >= 10
    assert all(line["returns"] == line["lengths"] for line in lines)
    assert (lines[-1]["updates"], lines[-1]["env_steps"]) == (
        summary["updates"],
        summary["env_steps"],
    )
    best = load_checkpoint(tmp_path, "best").counters
    assert summary["best_eval_return"] == best["eval_return"] == max(line["mean"] for line in lines)
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("evaluation/mean")
    assert [(point.step, point.value) for point in curve] == [
        (e["env_steps"], e["mean"]) for e in lines
    ]
    assert (tmp_path / "logs/serial.log").read_text().count("evaluation after") == len(lines)


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.parametrize("limit", [{"updates": 150}, {"env_steps": 3000}])
def test_a_run_that_reaches_a_limit_evaluates_its_last_weights(shell, tmp_path, serial, limit):
    overrides = {**QUICK, "stop": limit, "evaluation.every_steps": 10**9}
    summary = apex_zmq.train(simulator("Guess"), tmp_path / "run", overrides, serial=serial)
    assert lines_of(tmp_path / "run")[-1]["updates"] == summary["updates"]
    assert summary["eval_return"] == 1
    command = shell("evaluate", "run", "--json")
    found = command.json()
    assert (found["checkpoint"], found["updates"], found["mean"]) == ("best", summary["updates"], 1)
    assert f"using the checkpoint best, of update {summary['updates']}" in command.stderr


def test_an_early_policy_is_not_the_best_for_lack_of_rivals(tmp_path, caplog):
    overrides = {
        **QUICK,
        "stop.updates": 99,
        "evaluation": {"every_steps": 10**9, "final_seconds": 0},
    }
    apex_zmq.train(simulator("Guess"), tmp_path, overrides, serial=True)
    assert len(lines_of(tmp_path)) == 1
    with caplog.at_level(logging.INFO):
        apex_zmq.load_policy(tmp_path)
    assert (
        "checkpoint last, of update 99, since no evaluation of the run's later half" in caplog.text
    )


@pytest.mark.parametrize("serial", [True, False])
def test_the_last_evaluation_is_bounded_in_time(tmp_path, serial):
    overrides = {**ENDLESS_EPISODE, "stop.updates": 5}
    overrides["evaluation"] = {"max_steps": 10**9, "final_seconds": 2, "episodes": 2}
    summary = apex_zmq.train("appo/pendulum", tmp_path, overrides, serial=serial)
    assert (summary["stop_reason"], summary["eval_return"]) == ("updates", None)
    assert [(line["updates"], line["cut_short"]) for line in lines_of(tmp_path)] == [(5, True)]


@pytest.mark.parametrize("mode", [["--serial"], []])
def test_ctrl_c_does_not_wait_for_it(shell, tmp_path, mode):
    sets = [f"--set={key}={value}" for key, value in ENDLESS_EPISODE.items()]
    sets += ["--set=evaluation={max_steps: 1e9, final_seconds: 300}", "--set=stop.updates=5"]
    train = shell("train", "appo/pendulum", "--run-dir=run", *sets, *mode)
    wait_for((tmp_path / "run/checkpoints/previous.safetensors").exists)
    train.process.send_signal(signal.SIGINT)
    train.expect(0, 20)
    assert read_summary(tmp_path / "run")["stop_reason"] == "updates"


@pytest.mark.parametrize("length", [100, 5000])
def test_serial_evaluation_keeps_to_its_share(tmp_path, length):
    overrides = {
        "algorithm.name": "impala",
        "stop.env_steps": 60_000,
        "evaluation.final_seconds": 0,
    }
    apex_zmq.train(toy("Script", rewards=[0] * length), tmp_path, overrides, serial=True)
    lines = read_evaluations(RunDirectory(tmp_path))
    assert [sum(line["lengths"]) for line in lines] == ([2000] * 3 if length == 100 else [])


@pytest.mark.parametrize(
    "change",
    [
        {"env.kwargs": {"inverted": True, "prize": 0.9}},
        {"env.wrappers": [{"id": "tests.toys:Doubled", "kwargs": {"factor": 0.9}}]},
    ],
)
def test_a_changed_task_starts_the_best_score_anew(tmp_path, change):
    overrides = {**QUICK, "stop": {"eval_return": 1, "env_steps": 20_000}}
    first = apex_zmq.train(simulator("Guess"), tmp_path, overrides, serial=True)
    assert first["best_eval_return"] == 1
    change = {**change, "stop.updates": first["updates"] + 400}
    second = apex_zmq.train(None, tmp_path, change, serial=True, resume=True)
    assert second["stop_reason"] == "updates"
    best = load_checkpoint(tmp_path, "best").counters
    assert best["updates"] > first["updates"]
    assert second["best_eval_return"] == best["eval_return"] == pytest.approx(0.9)
    assert len([*tmp_path.glob("checkpoints/earlier-best-*")]) == 1
