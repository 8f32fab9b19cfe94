import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.experience.frames import compress, decompress
from apex_zmq.experience.layout import Column


@given(st.integers(1, 300), st.sampled_from(["uint8", "float32"]), st.sampled_from([2, 256]))
def test_frames_in_any_order_decompress_in_one_call(side, dtype, levels):
    frames = np.random.default_rng(side).integers(levels, size=(3, side, side, 1)).astype(dtype)
    order = [2, 0, 0, 1]
    data = b"".join(compress(frames)[order])
    unpacked = decompress(data, (4,), Column(dtype, (side, side, 1)))
    np.testing.assert_array_equal(unpacked, frames[order])


@pytest.mark.parametrize("declared", [1, 3])
def test_frames_of_another_size_are_refused(declared):
    data = b"".join(compress(np.zeros((2, 9, 9, 1), np.uint8)))
    with pytest.raises(ValueError, match="declared"):
        decompress(data, (declared,), Column("uint8", (9, 9, 1)))


@given(st.binary(max_size=30))
def test_damaged_frames_raise_value_error(data):
    with pytest.raises(ValueError, match="frames"):
        decompress(data, (4,), Column("uint8", (84, 84, 1)))
