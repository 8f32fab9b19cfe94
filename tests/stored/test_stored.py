"""Runs that a release wrote open in every later one. The folders here are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import apex_zmq
from tests.pipeline import plan_of
from tests.processes import read_summary

# What the last checkpoint made of a second observation when it was written: of 0.1s, or if it
# is nested, an episode's first.
VALUES = {"v1-apex": -0.32085675, "v1-appo": -21.153137, "v1-snapshot": -0.179385}


@pytest.mark.parametrize("name", VALUES)
def test_it_opens_whole(shell, name):
    run_dir = Path(__file__).parent / name
    policy = apex_zmq.load_policy(run_dir, "last")
    env = apex_zmq.make_env(run_dir)
    shape = env.observation_space.shape
    observation = np.full(shape, 0.1) if shape else env.reset(seed=0)[0]
    policy.act(observation)
    assert policy.value(observation) == pytest.approx(VALUES[name], rel=1e-4)
    assert plan_of(run_dir / "config.yaml").config.stop.updates == 8
    assert shell("status", "--run-dir", run_dir, "--json").json()["updates"] == 8


@pytest.mark.parametrize("name", VALUES)
def test_it_resumes(tmp_path, name):
    run_dir = shutil.copytree(Path(__file__).parent / name, tmp_path / name)
    before = read_summary(run_dir)
    after = apex_zmq.train(None, run_dir, {"stop.updates": 10}, serial=True, resume=True)
    assert after["updates"] == 10
    assert after["samples_trained"] > before["samples_trained"]
    if (run_dir / "replay").exists():
        assert after["replay_size"] == after["env_steps"] > before["env_steps"]
