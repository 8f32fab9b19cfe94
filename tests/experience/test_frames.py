import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.experience.frames import check, compress, decompress
from apex_zmq.experience.layout import Column


def window(coded, env, start, length):
    ends = np.append(0, coded.frame_sizes.cumsum(dtype=int))[
        env * coded.frame_sizes.shape[1] + start :
    ]
    return coded.backgrounds[env] + coded.frames[ends[0] : ends[length]]


@given(st.integers(1, 300), st.sampled_from(["uint8", "float32"]), st.sampled_from([0, 0.02, 1]))
def test_windows_in_any_order_decompress_in_one_call(side, dtype, changing):
    rng = np.random.default_rng(side)
    still, moving = (rng.integers(256, size=(2, rows, side, side, 1)) for rows in (1, 5))
    frames = np.where(rng.random(moving.shape) < changing, moving, still).astype(dtype)
    coded, column = compress(frames), Column(dtype, (side, side, 1))
    check(coded, column)
    picks = [(1, 2, 3), (0, 0, 3), (0, 0, 5), (1, 4, 1), (1, 1, 3)]
    expected = np.concatenate([frames[env, start : start + n] for env, start, n in picks])
    data, runs = b"".join(window(coded, *pick) for pick in picks), [n for *_, n in picks]
    np.testing.assert_array_equal(decompress(data, runs, np.empty_like(expected)), expected)


def test_only_what_moves_takes_room_and_a_moving_camera_costs_nothing_more():
    scene = np.random.default_rng(0).integers(256, size=(1, 1, 40, 40), dtype=np.uint8)
    frames = scene.repeat(20, axis=1)
    frames[0, np.arange(20), np.arange(20)] = 0
    assert compress(frames).frame_sizes.max() < 100
    stripes = np.uint8([[np.resize(np.arange(7 + t), 1600) for t in range(20)]])
    assert compress(stripes).frame_sizes.max() < 70


@pytest.mark.parametrize("declared", [1, 3])
def test_frames_of_another_size_are_refused(declared):
    data = window(compress(np.zeros((1, 2, 9, 9, 1), np.uint8)), 0, 0, 2)
    with pytest.raises(ValueError, match="declared"):
        decompress(data, [declared], np.empty((declared, 9, 9, 1), np.uint8))


@given(st.binary(max_size=30))
def test_damaged_frames_raise_value_error(data):
    with pytest.raises(ValueError, match="frames"):
        decompress(data, [4], np.empty((4, 84, 84, 1), np.uint8))
