"""Runs that a release wrote open in every later one. The folders here are never regenerated.

`recorded.json` holds what the release itself made of each run that it names. Those runs rely on the
release's defaults, which a later config version may change:

    v1-apex-pong       ALE/Pong-v5, whose actions were not sticky unless the config said so
    v1-rainbow-planes  an (8, 8, 111) Box, read as channels first, under `resnet`
    v1-iqn-stack       a (4, 12, 12, 3) stack from a wrapper, read as a vector
    v1-r2d2-string     `is_slippery: no`, which is a string, and so true
    v1-dpg             Pendulum, with nothing unusual
    v1-impala-table    50x40 floats, read as an image, under the Nature layers without padding
    v1-appo-image      a 64x64 image under the same layers
    v1-a3c-batch-norm  a torso of the user's own, with BatchNorm

Those with full-sized convolutions started from weights with few live channels. Their checkpoints
are mostly zeros, and are kept compressed.
"""

import json
import lzma
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import apex_zmq
from apex_zmq.acting.policy import Policy, load_to_act
from tests.pipeline import resolve_config
from tests.processes import read_summary

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "recorded.json").read_text())
# What the last checkpoint made of a second observation when it was written: of 0.1s, or if it
# is nested, an episode's first.
VALUES = {"v1-apex": -0.32085675, "v1-appo": -21.153137, "v1-snapshot": -0.179385}


def unpacked(name, folder):
    run_dir = shutil.copytree(HERE / name, folder / name)
    for path in run_dir.glob("checkpoints/*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    return run_dir


def expect_the_recorded_episode(name, policy, run_dir):
    """The environment gets recorded random actions, so that any change to it shows too."""
    record, values, actions = RECORDED[name], [], []
    with closing(apex_zmq.make_env(run_dir)) as env:
        observation, reward = env.reset(seed=record["seed"])[0], 0.0
        for given in record["given"]:
            values.append(policy.value(observation, reward))
            actions.append(policy.act(observation, reward))
            observation, reward, *_ = env.step(np.asarray(given, env.action_space.dtype)[()])
    np.testing.assert_allclose(values, record["values"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(actions, record["actions"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", VALUES)
def test_it_opens_whole(shell, name):
    run_dir = HERE / name
    policy = apex_zmq.load_policy(run_dir, "last")
    env = apex_zmq.make_env(run_dir)
    shape = env.observation_space.shape
    observation = np.full(shape, 0.1) if shape else env.reset(seed=0)[0]
    policy.act(observation)
    assert policy.value(observation, 0) == pytest.approx(VALUES[name], rel=1e-4)
    assert resolve_config(run_dir / "config.yaml").config.stop.updates == 8
    assert shell("status", "--run-dir", run_dir, "--json").json()["updates"] == 8


@pytest.mark.parametrize("name", RECORDED)
def test_it_acts_as_it_did(tmp_path, name):
    run_dir = unpacked(name, tmp_path)
    expect_the_recorded_episode(name, apex_zmq.load_policy(run_dir, "last"), run_dir)


@pytest.mark.parametrize("name", RECORDED)
def test_it_scores_as_it_did(shell, tmp_path, name):
    scored = shell("evaluate", unpacked(name, tmp_path), "--episodes=4", "--json").json()
    assert scored["returns"] == pytest.approx(RECORDED[name]["returns"], rel=1e-4)


@pytest.mark.parametrize("name", [*VALUES, *RECORDED])
def test_it_resumes(tmp_path, name):
    run_dir = unpacked(name, tmp_path)
    before, saved = read_summary(run_dir), load_to_act(run_dir, "last")
    after = apex_zmq.train(None, run_dir, {"stop.updates": 10}, serial=True, resume=True)
    assert after["updates"] == 10
    assert after["samples_trained"] > before["samples_trained"]
    if (run_dir / "replay").exists():
        assert after["replay_size"] == after["env_steps"] > before["env_steps"]
    if name in RECORDED:  # the config that the resumed run wrote still means the same
        expect_the_recorded_episode(name, Policy(saved), run_dir)
        resumed = load_to_act(run_dir, "last")
        assert resolve_config(run_dir / "config.yaml").spaces == resumed.spaces == saved.spaces
        assert resumed.config.network == saved.config.network
