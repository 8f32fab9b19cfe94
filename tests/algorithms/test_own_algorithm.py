"""An algorithm in the user's folder works wherever an own environment does."""

import json
import re
import shutil

import pytest

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS, Apex
from apex_zmq.testing import check_algorithm
from tests.pipeline import resolve_config, toy
from tests.processes import ROOT


class EndsAtTimeLimits(Apex):
    def target(self, returns, bootstrap):
        return returns.reward[..., None] + 0 * bootstrap


@pytest.mark.parametrize("name", [*ALGORITHMS, "examples.munchausen:Munchausen"])
def test_it_passes_the_conformance_checks(name):
    assert {"learning", "time limits", "capture"} <= {*check_algorithm(name)}


def test_the_checks_find_a_wrong_bootstrap(monkeypatch):
    monkeypatch.setattr(Apex, "target", EndsAtTimeLimits.target)
    monkeypatch.setattr(Apex, "can_recur", False)
    with pytest.raises(
        AssertionError, match=r"time limits: .* is 1\.0\d|is 0\.9\d, and should be 2"
    ):
        check_algorithm("apex")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "tests.toys:Script"}, "has no subclass of Algorithm named Script"),
        ({"name": "nowhere:Mine"}, "algorithm.name: nowhere: ModuleNotFoundError"),
        ({"name": "apex_zmq.algorithms:QLearning"}, "does not define errors, loss, make_head"),
        ({"name": "examples.munchausen:Munchausen", "tua": 1}, "did you mean tau"),
        ({"name": "examples.munchausen:Munchausen", "clip": 1}, "does not use it, only appo"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        resolve_config(toy("Script"), {"algorithm": settings})


def test_the_guides_algorithm_learns_from_the_users_folder(tmp_path, monkeypatch):
    guide = (ROOT / "docs/adding-an-algorithm.md").read_text()
    (tmp_path / "qr_dqn.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    overrides = {
        "algorithm.name": "qr_dqn:QrDqn",
        "algorithm.quantiles": 8,
        "learner.capture": True,
    }
    overrides["stop"] = {"eval_return": 195, "env_steps": 100_000}
    summary = apex_zmq.train("apex/cartpole", tmp_path / "run", overrides, serial=True)
    assert (summary["stop_reason"], summary["update_path"]) == ("eval_return", "tape")


def test_every_command_takes_it(tmp_path, shell):
    shutil.copy(ROOT / "examples/munchausen.py", tmp_path)
    name = "--set=algorithm.name=munchausen:Munchausen"
    shell("init", "CartPole-v1", name, "--set=algorithm.tau=0.1").expect(0)
    assert "## The temperature of the softmax policy." in (tmp_path / "config.yaml").read_text()
    shell("train", "apex/cartpole", name, "--run-dir=run", "--set=stop.updates=20").expect(0)
    shell("train", "--run-dir=run", "--resume", "--serial", "--set=stop.updates=30").expect(0)
    shell("export", "run", "--output=policy.onnx").expect(0)
    assert json.loads((tmp_path / "run/summary.json").read_text())["updates"] == 30
    shutil.copy(tmp_path / "run/checkpoints/last.safetensors", tmp_path)
    with pytest.raises(apex_zmq.ConfigError, match="import munchausen before you load it"):
        apex_zmq.load_policy(tmp_path / "last.safetensors")
