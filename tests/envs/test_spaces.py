import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from apex_zmq.envs.spaces import describe_spaces


def test_discrete_spaces_keep_their_start():
    spaces = describe_spaces("toy", Discrete(3, start=5), Discrete(3, start=-1))
    assert spaces.action.decode(np.arange(3)).tolist() == [-1, 0, 1]
    assert spaces.observation.encode([7, 5]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match="outside its space"):
        spaces.observation.encode([8])


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_images_are_stored_with_channels_last(axes):
    image = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    given = image.transpose(axes)
    space = describe_spaces("toy", Box(0, 255, given.shape, np.uint8), Discrete(2)).observation
    np.testing.assert_array_equal(space.encode([given])[0], image, strict=True)


def test_an_observation_of_another_shape_is_named():
    space = describe_spaces("toy", Box(0, 1, (3,)), Discrete(2)).observation
    with pytest.raises(ValueError, match=r"\(4,\), not \(3,\)"):
        space.encode(np.zeros((1, 4)))
