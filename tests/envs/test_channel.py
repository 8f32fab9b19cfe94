"""What travels between an actor and its workers."""

import pickle
import socket
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from apex_zmq.envs.stepping.channel import BROKEN, Channel, from_plain, to_plain

DTYPES = st.sampled_from(["?", "u1", "i4", "i8", "f2", "f4", ">f8"])
ARRAYS = arrays(DTYPES, array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = ARRAYS | ARRAYS.map(np.transpose) | arrays(DTYPES, 1).map(lambda array: array[0])
NESTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(NESTS)
def test_a_nest_arrives_with_its_types_and_values(nest):
    data = pickle.dumps(to_plain(nest), pickle.HIGHEST_PROTOCOL)
    assert b"numpy" not in data
    assert repr(from_plain(pickle.loads(data))) == repr(nest)


@pytest.mark.parametrize("length", [0, 1, 20, 5_000])
def test_a_sender_that_dies_within_a_message_leaves_the_channel_broken(length):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(pickle.dumps(to_plain(np.ones(1_000)), pickle.HIGHEST_PROTOCOL)[:length])
    with closing(Channel(ours)) as channel, pytest.raises(BROKEN):
        channel.receive()
