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


def untrained(path, config, **overrides):
    overrides |= {"stop.updates": 1, "stop.eval_return": None, "evaluation.episodes": 0}
    apex_zmq.train(config, path, overrides, serial=True)
    return apex_zmq.load_policy(path)


def test_a_batch_acts_as_its_environments_would_alone(tmp_path):
    overrides = {"network.recurrent": True, "env.frame_stack": 2}
    policy, rng = untrained(tmp_path, "appo/pendulum", **overrides), np.random.default_rng(0)
    singles = [apex_zmq.load_policy(tmp_path) for _ in range(3)]
    for _ in range(12):
        observations, first = rng.normal(size=(3, 3)), rng.random(3) < 0.3
        for single in np.compress(first, singles):
            single.reset()
        expected = [single.act(each) for single, each in zip(singles, observations, strict=True)]
        np.testing.assert_allclose(policy.act_batch(observations, 0, first), expected, atol=1e-6)
    policy.reset()
    singles[0].reset()
    (action,) = policy.act_batch([observations[0]])
    np.testing.assert_allclose(action, singles[0].act(observations[0]), atol=1e-6)
    with pytest.raises(ValueError, match=r"rewards of the shape \(2,\), for 3 observations"):
        policy.act_batch(observations, np.zeros(2))
    with pytest.raises(ValueError, match="an empty batch"):
        policy.act_batch([])


def test_samples_follow_the_probabilities_and_repeat_with_a_seed(tmp_path):
    policy = untrained(tmp_path, "appo/cartpole", **{"env.id": "tests.toys:Panel"})
    observation = apex_zmq.make_env(tmp_path).reset(seed=0)[0]
    probabilities = policy.probabilities(observation)
    assert (probabilities > 0).tolist() == observation["action_mask"].astype(bool).tolist()
    assert policy.act(observation) == probabilities.argmax() - 1  # its actions start at -1
    draws = []
    for _ in range(2):
        policy.reset(seed=1)
        draws.append(policy.act_batch([observation] * 2000, sample=True))
    assert np.array_equal(*draws)
    shares = np.bincount(draws[0] + 1, minlength=len(probabilities)) / 2000
    np.testing.assert_allclose(shares, probabilities, atol=0.05)
    with pytest.raises(ValueError, match="appo has no value for each action"):
        policy.action_values(observation)


def test_action_values_explain_the_action_and_the_value(run_dir):
    policy = apex_zmq.load_policy(run_dir)
    values = policy.action_values([0, 1])
    assert values.max() == pytest.approx(policy.value([0, 1]))
    assert policy.act([0, 1], sample=True) == values.argmax()  # this policy is deterministic
    with pytest.raises(ValueError, match="apex has no probability"):
        policy.probabilities([0, 1])
