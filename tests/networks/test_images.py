import math

import pytest
import torch

import apex_zmq
from apex_zmq.acting.policy import load_to_act
from apex_zmq.config.schema import NetworkSettings
from apex_zmq.experience.layout import Column
from apex_zmq.networks.images import ImageLayers
from apex_zmq.spaces.observations import Leaf

SIDES = (10, 14)


def layers_of(stack=1, dtype="uint8", **settings):
    """Their one convolution passes the newest frame on as it is."""
    stored = Column(dtype, (*SIDES, 1))
    leaf = Leaf(kind="image", shape=SIDES, stored=stored, is_bytes=dtype == "uint8")
    settings = NetworkSettings(torso="nature", convolutions=[(1, 1, 1)], torso_kwargs=settings)
    layers = ImageLayers(settings, leaf, stack)
    layers[0].weight.data.copy_(torch.eye(stack)[-1].view(1, stack, 1, 1))
    return layers


@pytest.mark.parametrize(("dtype", "seen"), [("uint8", 1), ("float32", 64)])
def test_only_what_moves_is_left_of_an_image(dtype, seen):
    images = torch.randint(100, (*SIDES, 1)).repeat(9, 1, 1, 2).to(getattr(torch, dtype))
    expected = torch.zeros(9, *SIDES)
    for i in range(9):
        images[i, i, 3, 1] += 64
        expected[i, i, 3] = seen
    given = images.clone()
    assert torch.equal(layers_of(2, dtype, subtract_background=True)(given), expected.flatten(1))
    assert torch.equal(given, images)


def test_the_background_is_that_of_the_first_batch_trained_on_and_stays_with_the_weights():
    dark, light = (torch.full((3, *SIDES, 1), shade, dtype=torch.uint8) for shade in (10, 138))
    layers, resumed = layers_of(subtract_background=True), layers_of(subtract_background=True)
    layers.eval()(light)
    with torch.no_grad():
        layers.train()(light)
    layers(dark)
    resumed.load_state_dict(layers.state_dict())
    assert (layers(light) == 2).all()
    assert (resumed(light) == 2).all()


@pytest.mark.parametrize(("row", "column"), [(0, 0), (3, 11), (9, 6)])
def test_cosines_tell_where_a_dot_is(row, column):
    image = torch.zeros(1, *SIDES, 1)
    image[0, row, column] = math.sqrt(math.prod(SIDES))
    layers = layers_of(dtype="float32", cosines=3)
    features = layers(image)
    assert features.shape == (1, layers.features)
    down, across = (math.pi * (at + 0.5) / n for at, n in zip((row, column), SIDES, strict=True))
    expected = [math.cos(i * down) * math.cos(j * across) for i in range(3) for j in range(3)]
    assert features[0].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("algorithm", ["apex", "r2d2", "impala", "appo"])
def test_a_run_saves_the_background_of_its_game(tmp_path, algorithm):
    config = {
        "env": {"id": "ALE/Boxing-v5"},
        "algorithm": {"name": algorithm},
        "network": {"convolutions": [[2, 4, 4]], "hidden": [8], "subtract_background": True},
        "actors": {"envs": 2},
        "learner": {"batch_size": 4},
        "evaluation": {"episodes": 1, "max_steps": 1},
        "stop": {"updates": 1, "env_steps": 400},
    }
    apex_zmq.train(config, tmp_path, serial=True)
    shift = load_to_act(tmp_path, "last").arrays["network"]["torso.convolutions.shift"]
    assert torch.from_numpy(shift).median() == -132 / 64  # the ring's grey


def test_there_are_no_more_cosines_than_the_map_can_tell_apart():
    layers = layers_of(cosines=99)
    assert layers(torch.zeros(1, *SIDES, 1)).shape[1] == layers.features == max(SIDES) ** 2
