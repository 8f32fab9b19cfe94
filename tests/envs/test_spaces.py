import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text

from apex_zmq import ConfigError
from apex_zmq.config.environment import EnvSettings
from apex_zmq.spaces.actions import describe_actions
from apex_zmq.spaces.spaces import describe_spaces

TOY = EnvSettings(id="toy")


def test_discrete_spaces_keep_their_start():
    spaces = describe_spaces(TOY, Discrete(3, start=5), Discrete(3, start=-1))
    assert spaces.action.decode(np.arange(3)).tolist() == [-1, 0, 1]
    assert spaces.observation.encode([7, 5]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match="outside its space"):
        spaces.observation.encode([8])


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_images_are_stored_with_channels_last(axes):
    image = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    given = image.transpose(axes)
    space = describe_spaces(TOY, Box(0, 255, given.shape, np.uint8), Discrete(2)).observation
    np.testing.assert_array_equal(space.encode([given])[0], image, strict=True)


def test_multi_discrete_actions_keep_their_shape_and_starts():
    space = describe_actions("toy", MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]))
    assert space.decode(np.array([[1, 0, 3, 4]])).tolist() == [[[1, -1], [10, 4]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_actions_stay_within_any_bounds(dtype):
    box = Box(dtype([0.1, 0, -np.inf, 5]), dtype([0.7, np.inf, np.inf, 5]), dtype=dtype)
    space = describe_actions("toy", box)
    space = type(space).model_validate_json(space.model_dump_json())
    actions = space.decode(np.float32([[-9], [-1], [0], [1], [9]]).repeat(4, axis=1))
    assert all(action in box for action in actions)
    expected = [[0.1, 0.1, 0.4, 0.7, 0.7], [0, 0, 0, 1, 9], [-9, -1, 0, 1, 9], [5] * 5]
    np.testing.assert_allclose(actions.T, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "space", [MultiDiscrete([3, 4], np.int8), Discrete(3, dtype=np.int32), MultiBinary((2, 3))]
)
def test_actions_have_their_spaces_type(space):
    described = describe_actions("toy", space)
    assert described.decode(np.ones((1, *described.stored.shape), np.int64))[0] in space


def test_the_largest_float_is_no_bound():
    most = np.finfo(np.float32).max
    assert describe_actions("toy", Box(-most, most, (1,))).decode(np.float32([[0.5]])) == 0.5


def test_other_action_spaces_are_named():
    with pytest.raises(ConfigError, match="at say; it must be Discrete, MultiDiscrete"):
        describe_actions("toy", Dict(say=Text(9)))


def test_an_observation_of_another_shape_is_named():
    space = describe_spaces(TOY, Box(0, 1, (3,)), Discrete(2)).observation
    with pytest.raises(ValueError, match=r"\(4,\); expected \(3,\)"):
        space.encode(np.zeros((1, 4)))
