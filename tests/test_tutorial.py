"""The tutorial's own commands and code; and `train` from a script and from a notebook."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import apex_zmq
from tests.processes import ROOT, read_summary

CELLS = [
    """
import apex_zmq, gymnasium as gym, numpy as np, torch

class Mine(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.float32([0, 1]), {}

    def step(self, action):
        return np.float32([0, 1]), PAY, True, False, {}

class Torso(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(2, 3)

PAY = 7.0
gym.register("Mine-v0", "__main__:Mine")
""",
    """
config = {"env": {"id": ID}, "network": {"torso": "__main__:Torso"}, "stop": {"updates": 5}}
summary = apex_zmq.train(config, "run", {"replay.warmup_steps": 99})
print(summary["episode_return"], apex_zmq.load_policy("run").act(Mine().reset()[0]) in (0, 1))
""",
]


def test_the_tutorial_runs_as_written(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    shutil.copy(ROOT / "examples/courier.py", tmp_path)
    commands = re.findall(r"(?m)^apex-zmq .*", page)
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    env = os.environ | {"PATH": f"{ROOT / 'bin'}:{os.environ['PATH']}"}
    where = {"cwd": tmp_path, "env": env, "text": True}
    said = subprocess.check_output(["sh", "-ec", "\n".join(commands)], **where)
    assert "masked by the observation" in said
    assert "ended by eval_return" in said
    assert read_summary(tmp_path / "runs/first")["info"]["delivered"] > 0
    assert float(re.search(r"mean (\S+), std \S+ over 100", said)[1]) > 1.2
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "courier.gif").read_bytes().startswith(b"GIF")
    assert "'delivered': " in subprocess.check_output([sys.executable, "-c", code], **where)


def test_appo_learns_the_tutorials_environment(tmp_path):
    config = {"env": {"id": "examples.courier:Courier"}, "algorithm": {"name": "appo"}}
    overrides = {"stop": {"eval_return": 1.7, "env_steps": 400_000}}
    assert apex_zmq.train(config, tmp_path, overrides, serial=True)["stop_reason"] == "eval_return"


def test_a_script_without_a_main_guard_trains_its_own_classes(shell, tmp_path):
    (tmp_path / "script.py").write_text("ID = 'Mine-v0'\n" + "".join(CELLS))
    assert shell.start([sys.executable, "script.py"]).expect(0).stdout == "7.0 True\n"
    with pytest.raises(
        apex_zmq.ConfigError, match="__main__ has no subclass of Module named Torso"
    ):
        apex_zmq.load_policy(tmp_path / "run")


def test_a_notebook_does_too(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    cells = map(nbformat.v4.new_code_cell, ["ID = '__main__:Mine'", *CELLS])
    notebook = nbformat.v4.new_notebook(cells=[*cells])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "7.0 True\n" in [output.get("text") for output in notebook.cells[-1].outputs]


def test_a_checkpoint_alone_has_no_module_imported(tmp_path, monkeypatch):
    overrides = {"network.torso": "tests.torsos:Everything", "stop.updates": 1}
    apex_zmq.train("apex/cartpole", tmp_path, overrides, serial=True)
    monkeypatch.delitem(sys.modules, "tests.torsos")
    with pytest.raises(apex_zmq.ConfigError, match=r"import tests\.torsos before you load it"):
        apex_zmq.load_policy(tmp_path / "checkpoints/last.safetensors")
    assert apex_zmq.load_policy(tmp_path).act([0, 0, 0, 0]) in (0, 1)
