import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from apex_zmq.transport.codec import PROTOCOL, MessageError, decode, encode, pack
from apex_zmq.transport.messages import PriorityUpdate, Request
from apex_zmq.transport.records import Parameters

UPDATE = PriorityUpdate(keys=np.arange(3), priorities=np.ones(3, np.float32))
REQUEST = encode(Request(run_id="a", updates=[UPDATE]))


@given(
    arrays(
        st.sampled_from(["?", "u1", "i4", "i8", "f4", "f8"]), array_shapes(min_dims=0, min_side=0)
    )
)
def test_arrays_come_back_as_they_went(array):
    sent = Parameters(run_id="a", version=1, weights={"w": array.T})
    back = decode(Parameters, encode(sent)).weights["w"]
    np.testing.assert_array_equal(back, array.T, strict=True)


@given(st.integers(0, len(REQUEST) - 1), st.binary(max_size=4))
def test_a_damaged_message_is_refused_or_is_still_well_formed(position, patch):
    with pytest.raises(MessageError):
        decode(Request, REQUEST[:position])
    with contextlib.suppress(MessageError):
        request = decode(Request, REQUEST[:position] + patch + REQUEST[position + len(patch) :])
        assert all(update.keys.shape == update.priorities.shape for update in request.updates)


def test_another_protocol_version_is_named():
    with pytest.raises(MessageError, match=f"protocol version 99, and this is {PROTOCOL}"):
        decode(Request, msgpack.packb([99, {"run_id": "a"}]))


def test_arrays_of_objects_are_refused():
    array = msgpack.ExtType(1, b"|O8\x00" + bytes(8))
    with pytest.raises(MessageError, match="unknown type"):
        decode(
            Parameters, msgpack.packb([2, {"run_id": "", "version": 0, "weights": {"w": array}}])
        )


@given(st.binary() | st.recursive(st.none() | st.integers(0, 9) | st.text(), st.lists).map(pack))
def test_arbitrary_bytes_are_refused(data):
    with pytest.raises(MessageError):
        decode(Request, data)


@pytest.mark.parametrize(
    "data",
    [
        b"\x91" * 100_000,  # nested for ever
        b"\xdd\x7f\xff\xff\xff",  # a list of two billion
        msgpack.packb([[[]] * 60_000] * 60),
        msgpack.packb(msgpack.ExtType(1, b"<f8\x02" + b"\xff" * 16)),  # an array of exabytes
    ],
    ids=len,
)
def test_a_small_message_cannot_become_a_large_object(data):
    with pytest.raises(MessageError, match="bad msgpack"):
        decode(Request, data)
