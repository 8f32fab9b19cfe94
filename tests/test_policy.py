import shutil

import numpy as np
import pytest

import apex_zmq
from tests.pipeline import toy


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    overrides = {"env.frame_stack": 3, "stop.env_steps": 1000}
    apex_zmq.train(toy("Script"), path, overrides, serial=True)
    return path


def test_value_leaves_the_stack_act_extends_it_and_reset_clears_it(run_dir):
    policy = apex_zmq.load_policy(run_dir)
    fresh = policy.value([0, 1])
    policy.value([9, 9])
    assert policy.value([0, 1]) == fresh
    policy.act([9, 9])
    assert policy.value([0, 1]) != fresh
    policy.reset()
    assert policy.value([0, 1]) == fresh


def test_the_checkpoint_alone_is_enough(run_dir, tmp_path):
    shutil.copy(run_dir / "checkpoints/last.safetensors", tmp_path / "p")
    expected = apex_zmq.load_policy(run_dir, checkpoint="last").value([0, 1])
    assert apex_zmq.load_policy(tmp_path / "p").value([0, 1]) == expected


def test_a_damaged_checkpoint_is_named(run_dir, tmp_path):
    (tmp_path / "cut").write_bytes((run_dir / "checkpoints/last.safetensors").read_bytes()[:-9])
    with pytest.raises(apex_zmq.ConfigError, match="cut: not a whole apex-zmq checkpoint"):
        apex_zmq.load_policy(tmp_path / "cut")


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        ([0, np.nan], 0, "nan at index 1"),
        ([0, 1], np.inf, "the reward inf"),
        ([0], 0, r"shape \(1,\)"),
    ],
)
def test_what_no_environment_may_return_is_refused(run_dir, observation, reward, message):
    with pytest.raises(ValueError, match=message):
        apex_zmq.load_policy(run_dir).act(observation, reward)


def test_an_observation_that_masks_every_action_has_a_value_and_no_action(tmp_path):
    overrides = {"env.id": "tests.toys:Panel", "stop.updates": 1, "replay.warmup_steps": 9}
    apex_zmq.train("apex/cartpole", tmp_path, overrides, serial=True)
    policy, observation = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path).reset()[0]
    observation["action_mask"][:] = 0
    assert np.isfinite(policy.value(observation))
    with pytest.raises(ValueError, match="masks every action"):
        policy.act(observation)
