"""The option `padding`: the convolutions see every pixel."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import apex_zmq
from apex_zmq.acting.policy import Agent
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.config.schema import NetworkSettings
from apex_zmq.experience.layout import Column
from apex_zmq.networks import convolutions, images
from apex_zmq.networks.convolutions import NATURE_CONVOLUTIONS, padding_for
from apex_zmq.spaces.observations import Leaf
from apex_zmq.tools.saliency import Saliency
from tests.pipeline import resolve_config

LAYER = st.tuples(st.integers(0, 3), st.integers(1, 4)).map(lambda x: (1, sum(x), x[1]))


def layers_of(sides, sizes, dtype="uint8", stack=1, **settings):
    stored = Column(dtype, (*sides, 1))
    leaf = Leaf(kind="image", shape=sides, stored=stored, is_bytes=dtype == "uint8")
    settings = NetworkSettings(torso="nature", convolutions=sizes, torso_kwargs=settings)
    return images.ImageLayers(settings, leaf, stack)


def seen_pixels(side, layers):
    """Follows every output of the layers back to its inputs."""
    if not layers:
        return set(range(side))
    (_, kernel, stride), *later = layers
    outputs = seen_pixels(max(0, (side - kernel) // stride + 1), later)
    return {stride * output + i for output in outputs for i in range(kernel)}


@pytest.mark.parametrize(
    ("side", "padding"), [(84, 0), (36, 0), (64, 4), (96, 4), (50, 2), (37, 7)]
)
def test_the_padding_for_the_nature_layers(side, padding):
    assert padding_for(side, NATURE_CONVOLUTIONS) == padding


@given(st.integers(1, 120), st.lists(LAYER, max_size=3))
def test_it_is_the_least_with_which_every_pixel_is_seen(side, layers):
    enough = (more for more in range(999) if seen_pixels(side + more, layers) >= {*range(side)})
    assert padding_for(side, layers) == next(enough)


@pytest.mark.parametrize("padding", [False, True])
@pytest.mark.parametrize(
    "extras", [{}, {"motion_gain": 3}, {"cosines": 2}, {"subtract_background": True}]
)
def test_the_features_depend_on_every_pixel(padding, extras):
    layers = layers_of((11, 14), [(32, 4, 4), (32, 2, 1)], "float32", 2, padding=padding, **extras)
    image = torch.randn(5, 11, 14, 2)
    with torch.no_grad():
        features = layers(image)
        assert features.shape == (5, layers.features)
        for row, column in [(10, 0), (0, 13), (10, 13)]:
            moved = image.clone()
            moved[:, row, column] += 9
            assert torch.equal(layers(moved), features) != padding


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("subtract_background", [False, True])
def test_the_padding_is_zero_after_scaling(dtype, subtract_background):
    layers = layers_of(
        (3, 3), [(1, 2, 2)], dtype, padding=True, subtract_background=subtract_background
    )
    layers[0].weight.data[0, 0] = torch.tensor([[0.0, 0], [0, 1]])
    layers[0].bias.data[:] = 5
    features = layers(torch.randint(99, 255, (4, 3, 3, 1)).to(getattr(torch, dtype)))
    assert (features[:, 1:] == 5).all()
    assert (features[:, 0] != 5).any()


def test_an_84_by_84_image_gets_the_same_network():
    found = []
    for padding in (False, True):
        torch.manual_seed(0)
        layers = layers_of((84, 84), NATURE_CONVOLUTIONS, padding=padding, subtract_background=True)
        found.append((layers(torch.randint(256, (3, 84, 84, 1)).byte()), layers.state_dict()))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_padded_image_is_folded_for_amx(monkeypatch):
    layers, folded = layers_of((11, 14), [(8, 8, 4)], stack=4, padding=True), []
    image, fold = torch.randint(256, (3, 11, 14, 4), dtype=torch.uint8), convolutions.fold
    monkeypatch.setattr(images, "_HAS_AMX", True)
    monkeypatch.setattr(convolutions, "fold", lambda *given: folded.append(1) or fold(*given))
    torch.testing.assert_close(layers(image, True).float(), layers(image), rtol=0.03, atol=0.05)
    assert folded == [1]


@pytest.mark.parametrize("padding", [False, True])
def test_only_a_padded_network_learns_from_the_last_pixel(tmp_path, padding):
    config = {
        "env": {"id": "tests.cues:Corner"},
        "algorithm": {"learning_rate": 5e-3},
        "network": {"convolutions": [[8, 4, 4]], "hidden": [16], "padding": padding},
        "replay": {"warmup_steps": 200},
        "evaluation": {"every_steps": 200, "episodes": 32},
        "stop": {"eval_return": 1, "updates": 400},
    }
    assert (apex_zmq.train(config, tmp_path, serial=True)["eval_return"] == 1) == padding


def test_saliency_is_cut_to_the_image():
    """The map's columns are 6 pixels wide, and the third has only 2 of them in the image."""
    network = {"convolutions": [[8, 6, 6]], "hidden": [16], "padding": True}
    agent = Agent(resolve_config({"env": {"id": "tests.cues:Corner"}, "network": network}), 1)
    weight = agent.algorithm.network.torso.dense[0].weight.data.view(-1, 2, 3, 8)
    weight[:, :, [0, 2]] = 0
    image = torch.randint(256, (1, 11, 14, 1), dtype=torch.uint8)
    heat = Saliency(agent).of(PolicyInput(image, torch.zeros(1), torch.zeros(1, 0)), (110, 140))
    assert heat.shape == (110, 140)
    assert heat.sum(0).argmax() == pytest.approx(90, abs=1)
