"""Runs that a release wrote open in every later one. The folders here are never regenerated."""

from pathlib import Path

import numpy as np
import pytest

import apex_zmq
from tests.pipeline import plan_of

# What the last checkpoint made of a second observation of 0.1s, when it was written.
VALUES = {"v1-apex": -0.32085675, "v1-appo": -21.153137}


@pytest.mark.parametrize("name", VALUES)
def test_it_opens_whole(shell, name):
    run_dir = Path(__file__).parent / name
    policy = apex_zmq.load_policy(run_dir, "last")
    observation = np.full(apex_zmq.make_env(run_dir).observation_space.shape, 0.1)
    policy.act(observation)
    assert policy.value(observation) == pytest.approx(VALUES[name], rel=1e-4)
    assert plan_of(run_dir / "config.yaml").config.stop.updates == 8
    assert shell("status", "--run-dir", run_dir, "--json").json()["updates"] == 8
