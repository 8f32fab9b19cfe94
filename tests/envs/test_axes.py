"""What is taken for a picture, and which of its axes are the channels."""

import numpy as np
import pytest

import apex_zmq
from apex_zmq.tools import pitfalls
from tests.pipeline import resolve_config, simulator

BYTES = {"low": 0, "high": 255, "dtype": "uint8"}


@pytest.mark.parametrize(
    ("box", "overrides", "layout", "stored", "torso"),
    [
        ({"shape": (50, 40)}, {}, "vector", (2000,), "mlp"),
        ({"shape": (50, 40)}, {"network.torso": "nature"}, "HW", (50, 40, 1), "nature"),
        ({"shape": (50, 40)}, {"env.layout": "HW"}, "HW", (50, 40, 1), "nature"),
        ({"shape": (50, 40)}, {"version": 1}, {}, (50, 40, 1), "nature"),
        ({"shape": (50, 40), **BYTES}, {}, "HW", (50, 40, 1), "nature"),
        ({"shape": (8, 8, 111)}, {"network.torso": "resnet"}, "HWC", (8, 8, 111), "resnet"),
        ({"shape": (111, 8, 8)}, {}, "CHW", (8, 8, 111), "mlp"),
        ({"shape": (8, 8, 111)}, {"env.layout": "CHW"}, "CHW", (8, 111, 8), "mlp"),
        ({"shape": (4, 64, 64, 3), **BYTES}, {}, "THWC", (64, 64, 12), "nature"),
        ({"shape": (4, 3, 64, 64), **BYTES}, {}, "TCHW", (64, 64, 12), "nature"),
    ],
)
def test_the_guess_and_the_key(tmp_path, box, overrides, layout, stored, torso):
    resolved = resolve_config(simulator("Guess", **{**box, "shape": [*box["shape"]]}), overrides)
    found = (
        resolved.config.env.layout,
        resolved.spaces.observation.stored.shape,
        resolved.config.network.torso,
    )
    assert found == (layout, stored, torso)
    (tmp_path / "config.yaml").write_bytes(resolved.config_text())
    assert resolve_config(tmp_path / "config.yaml").spaces == resolved.spaces


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_stack_of_frames_joins_their_channels_oldest_first(axes):
    frames = np.random.default_rng(0).integers(256, size=(2, 9, 9, 3), dtype=np.uint8)
    given = frames.transpose(axes)
    space = resolve_config(simulator("Guess", shape=[*given.shape], **BYTES)).spaces.observation
    np.testing.assert_array_equal(
        space.encode_copies([space.copy_one(given)])[0], np.concatenate(frames, axis=-1)
    )


def test_each_part_has_a_layout_of_its_own():
    assert resolve_config(simulator("TwoViews")).config.env.layout == {
        "a.board": "HWC",
        "b": "vector",
    }
    resolved = resolve_config(simulator("TwoViews"), {"env.layout.a.board": "CHW"})
    assert resolved.spaces.observation.parts[0].leaf.stored.shape == (4, 9, 4)
    for layout, message in [
        ({"c": "HW"}, "env.layout.c: no such part has several axes; it has a.board, b"),
        ({"b": "HWC"}, r"HWC does not fit an observation of the shape \(5, 3\)"),
        ("WH", "should be one of vector, HW"),
    ]:
        with pytest.raises(apex_zmq.ConfigError, match=message):
            resolve_config(simulator("TwoViews"), {"env.layout": layout})


@pytest.mark.parametrize("shape", [(64, 64, 3), (96, 96, 3), (37, 50), (84, 84)])
def test_no_default_network_is_blind(shape):
    assert [*pitfalls.find(resolve_config(simulator("Guess", shape=[*shape], **BYTES)))] == []


def test_check_warns_of_a_network_that_is():
    resolved = resolve_config(
        simulator("Guess", shape=[50, 40], **BYTES), {"network.torso_kwargs.padding": False}
    )
    (warning,) = pitfalls.find(resolved)
    assert (
        "never sees rows 44-49 or columns 36-39 of the image; set network.torso_kwargs.padding"
        in warning
    )


@pytest.mark.parametrize("box", [{"shape": [50, 40]}, {"shape": [40, 40], **BYTES}])
def test_a_cue_in_the_last_corner_is_learnt(tmp_path, box):
    overrides = {"stop": {"eval_return": 1, "env_steps": 9_000}, "replay.warmup_steps": 200}
    overrides |= {"learner.batch_size": 32, "evaluation.every_steps": 200}
    summary = apex_zmq.train(simulator("Guess", **box), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == "eval_return"
