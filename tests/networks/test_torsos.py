import pytest
import torch

from apex_zmq.config.schema import NetworkSettings
from apex_zmq.experience.layout import Column
from apex_zmq.networks import convolutions
from apex_zmq.networks.torsos import Torso, dense_layers
from apex_zmq.spaces.observations import Leaf


@pytest.mark.parametrize(("kernel", "stride", "channels"), [(8, 4, 4), (4, 4, 4), (6, 2, 3)])
def test_a_folded_layer_gives_the_same(kernel, stride, channels):
    layer = torch.nn.Conv2d(channels, 5, kernel, stride)
    images = torch.randint(256, (3, 12, 16, channels), dtype=torch.uint8)
    assert convolutions.can_fold(layer, images)
    assert not convolutions.can_fold(layer, images[:, 1:])
    folded, its_layer = convolutions.fold(layer, images)
    found, expected = (
        f(x.permute(0, 3, 1, 2) / 255) for f, x in ((its_layer, folded), (layer, images))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "extras", [{}, {"motion_gain": 3}, {"cosines": 2, "subtract_background": True}]
)
@pytest.mark.parametrize("torso", ["nature", "resnet"])
def test_bfloat16_gives_nearly_the_same_features_and_gradients(torso, extras):
    layers = {"convolutions": [(8, 8, 4), (8, 3, 1)], "hidden": [16]}
    settings = NetworkSettings(torso=torso, torso_kwargs=extras, **layers)
    space = Leaf(kind="image", shape=(20, 20), stored=Column("uint8", (20, 20, 1)), is_bytes=True)
    network, images = (
        Torso(settings, space, 4),
        torch.randint(256, (64, 20, 20, 4), dtype=torch.uint8),
    )
    results = []
    for network.in_bfloat16 in (False, True):
        features = network(images)
        results.append(
            [features, *torch.autograd.grad(features.square().sum(), network.parameters())]
        )
    for exact, rounded in zip(*results, strict=True):
        assert 0 < (exact - rounded).norm() < 0.1 * exact.norm()
    network.round_weights()
    assert network.dense[0].weight.dtype == torch.bfloat16
    assert torch.equal(network(images), features)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_layer_of_motion_sees_the_changes_and_the_newest_frame(padding):
    plain, frames = torch.nn.Conv2d(6, 5, 3, 2, padding), torch.randn(3, 4, 2, 9, 9)
    seen = torch.cat([3 * (frames[1] - frames[0]), 3 * (frames[2] - frames[1]), frames[2]], dim=1)
    found = convolutions.OfMotion(plain, stack=3, gain=3)(torch.cat([*frames], dim=1))
    torch.testing.assert_close(found, plain(seen))


def test_dense_weights_suit_torchs_own_tools():
    """Users' algorithms call these, and they need contiguous tensors."""
    assert len(torch.nn.utils.parameters_to_vector(dense_layers(4, [8, 8]).parameters())) == 112
