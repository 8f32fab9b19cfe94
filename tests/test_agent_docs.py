"""The examples on the pages about batched simulators and several agents run."""

import json
import re

import pytest

import apex_zmq
from apex_zmq.tools.check import check
from apex_zmq.tools.init import write_config
from tests.pipeline import resolve_config
from tests.processes import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def train(text, run_dir, **overrides):
    (config := run_dir.with_suffix(".yaml")).write_text(text)
    return apex_zmq.train(config, run_dir, overrides, serial=True)


def test_the_simulator_in_torch_learns(tmp_path):
    stop = {"eval_return": 150, "env_steps": 500_000}
    (config,) = [text for text in blocks("environments.md", "yaml") if "TorchCartPole" in text]
    summary = train(config, tmp_path / "run", stop=stop)
    assert summary["stop_reason"] == "eval_return"


def test_the_shared_policy_trains_and_acts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    brief = {"stop": {"updates": 1}, "evaluation": {"episodes": 2}, "actors": {"envs": 4}}
    summary = train(blocks("multi-agent.md", "yaml")[0], tmp_path / "runs/tag", **brief)
    assert summary["eval_return"] >= 0
    exec(blocks("multi-agent.md", "python")[0], names := {"apex_zmq": apex_zmq})
    assert names["action"] in names["env"].action_space("adversary_0")


def test_the_self_play_example_never_beats_minimax(tmp_path):
    train(blocks("multi-agent.md", "yaml")[1], tmp_path / "run", stop={"updates": 1})
    last = json.loads((tmp_path / "run/evaluations.jsonl").read_text().splitlines()[-1])
    assert last["info"]["win_rate/examples.players:minimax"] == 0 < last["info"]["win_rate/random"]


@pytest.mark.parametrize(
    ("env_id", "finding"),
    [("tests.games:Nim", "agents"), ("tests.batches:three_clocks", "update")],
)
def test_init_writes_a_config_that_check_passes(tmp_path, monkeypatch, env_id, finding):
    monkeypatch.setattr("apex_zmq.tools.check._SECONDS", 0.2)
    write_config(env_id, {}, tmp_path / "config.yaml")
    findings = dict(check(resolve_config(tmp_path / "config.yaml")))
    assert finding in findings
    assert not {"warning", "faults"} & findings.keys()
