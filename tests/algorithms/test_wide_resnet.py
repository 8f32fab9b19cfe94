import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from apex_zmq import algorithms
from apex_zmq.acting.policy import Policy
from apex_zmq.algorithms.base import StoredBatch
from apex_zmq.learner.trainer import Trainer
from apex_zmq.networks.convolutions import resnet
from apex_zmq.networks.weights import to_arrays
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.tools.export import export
from tests.pipeline import resolve_config, train_on

IMAGES = {"shape": [50, 8, 3], "dtype": "uint8"}  # just tall enough for the last pooling


def largest_singular_value(layer):
    """Measures the layer's matrix by its answers to each 3x3 patch that has a single 1."""
    patches = torch.eye(9 * layer.in_channels).view(-1, layer.in_channels, 3, 3)
    with torch.no_grad():
        matrix = layer(patches)[:, :, 1, 1] - layer.bias
    return torch.linalg.eigvalsh(matrix.T @ matrix)[-1].sqrt().item()


def test_training_passes_bring_the_spectral_norm_to_1():
    network, _ = resnet((1, 8, 8), wide=True)
    blocks = [block for block in network if [*block.children()]]
    layers = [layer for block in blocks for layer in block.children()]
    assert largest_singular_value(layers[0]) == pytest.approx(1, abs=1e-3)
    for layer in layers:
        # As if learning had changed them, and let one direction grow.
        grown = torch.randn(layer.out_channels, 1, 1, 1) * torch.randn(layer.weight.shape[1:])
        layer.weight.data.normal_().add_(0.5 * grown)
    image, before = torch.randn(1, 1, 8, 8), largest_singular_value(layers[0])
    network.eval()(image)  # acting does not move the iteration on
    assert largest_singular_value(layers[0]) == before > 1.5
    for _ in range(10):
        network.train()(image)
    assert [*map(largest_singular_value, layers)] == pytest.approx([1] * 12, abs=1e-3)


def test_its_pooling_of_an_atari_frame_is_adaptive_max_pooling():
    network, shape = resnet((4, 84, 84), wide=True)
    maps = network[:-1](torch.randn(1, 4, 84, 84))
    assert (maps.shape[1:], shape) == ((64, 11, 11), (64, 6, 6))
    assert torch.equal(network[-1](maps), nn.functional.adaptive_max_pool2d(maps, 6))


def config_with(**learner):
    return resolve_config(
        {
            "env": {"id": "tests.stored.own_code:Static", "kwargs": IMAGES},
            "algorithm": {"name": "btr", "target_every_updates": 2},
            "network": {"torso": "wide_resnet", "hidden": [16], "head_hidden": []},
            "learner": {"mixed_precision": False, **learner},
        }
    )


def test_a_captured_update_equals_an_eager_one():
    results = []
    for capture, path in ((False, "eager"), (True, "tape")):
        torch.manual_seed(0)
        trainer = Trainer(algorithms.build(*config_with(capture=capture)), torch.device("cpu"))
        priorities = []
        for images in torch.randint(256, (7, 1, 4, *IMAGES["shape"]), dtype=torch.uint8):
            zeros = torch.zeros(1, 4, dtype=torch.uint8)  # as flags and as actions
            priorities += train_on(
                trainer, StoredBatch(images, zeros + 1.0, zeros, zeros, torch.ones(1))
            )
        assert trainer.path == path
        results.append((trainer.state(), priorities))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_onnxruntime_gives_the_same_values(tmp_path):
    resolved = config_with()
    weights = to_arrays(algorithms.build(*resolved).network.state_dict())
    saved = Checkpoint(*resolved, {}, {"network": weights})
    export(saved, tmp_path / "policy.onnx")
    images = np.random.default_rng(0).integers(256, size=(3, *IMAGES["shape"]), dtype=np.uint8)
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), Policy(saved)
    actions, values = session.run(None, {"observation": images})
    assert values == pytest.approx([*map(policy.value, images)], rel=1e-4)
    assert actions.tolist() == [*map(policy.act, images)]
