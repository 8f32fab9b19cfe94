import shutil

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
