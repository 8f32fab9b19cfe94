"""The walker of nested tuples, lists and dicts."""

from collections import namedtuple
from types import MappingProxyType

from apex_zmq.nests import leaves, leaves_with_paths, map_arrays, map_leaves, map_with_paths

Pair = namedtuple("Pair", "left right")
NEST = {"a": [1, Pair("text", 2)], "b": (), "c": None}


def test_leaves_come_in_order_with_their_paths():
    paths = [("a", 0), ("a", 1, 0), ("a", 1, 1), ("c",)]
    assert leaves(NEST) == [1, "text", 2, None]
    assert leaves_with_paths(NEST) == [*zip(paths, leaves(NEST), strict=True)]
    assert (leaves(3), leaves_with_paths(3)) == ([3], [((), 3)])


def test_a_map_keeps_each_container_and_every_leaf_of_another_type():
    expected = {"a": [-1, Pair("text", -2)], "b": (), "c": None}
    assert repr(map_leaves(lambda x: -x, MappingProxyType(NEST), int)) == repr(expected)


def test_a_map_can_give_each_leaf_its_path():
    expected = {"a": [("a", 0), Pair(("a", 1, 0), ("a", 1, 1))], "b": (), "c": ("c",)}
    assert repr(map_with_paths(lambda path, _: path, NEST)) == repr(expected)


def test_among_arrays_a_list_is_one_array():
    joined = map_arrays(list.__add__, {"a": ([1], [2])}, {"a": ([3], [4])})
    assert joined == {"a": ([1, 3], [2, 4])}
