import copy

import pytest
import torch
from torch import nn

from apex_zmq.algorithms.optimizers import Optimizer
from apex_zmq.algorithms.settings import Settings
from tests.pipeline import take_gradients


@pytest.mark.parametrize("max_norm", [None, 0.1])
@pytest.mark.parametrize("decay", [0, 0.5])
def test_adams_steps_equal_those_of_torchs_class(max_norm, decay):
    ours = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    settings = Settings(name="", optimizer_epsilon=1e-4, max_grad_norm=max_norm, weight_decay=decay)
    optimizer, reference = (
        Optimizer(ours.parameters(), settings),
        torch.optim.AdamW(theirs.parameters(), 0.01, eps=1e-4, weight_decay=decay),
    )
    for images in torch.randn(10, 2, 3, 5, 5):
        for network in (ours, theirs):
            network(images).square().mean().backward()
        optimizer.step(take_gradients(optimizer.parameters), torch.tensor(0.01))
        nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or 1e9)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_rmsprop_follows_its_formula_and_survives_a_constant_gradient():
    layer, gradient = nn.Linear(1000, 1, bias=False), torch.rand(1, 1000)
    optimizer = Optimizer(
        layer.parameters(), Settings(name="", optimizer="rmsprop", optimizer_epsilon=1e-7)
    )
    expected = layer.weight.detach().clone()
    for step in range(1, 601):
        optimizer.step([gradient.clone()], torch.tensor(1e-4))
        if step <= 10:
            share = 1 - 0.95**step
            expected -= 1e-4 * gradient / (gradient**2 * (share - share**2) + 1e-7).sqrt()
            torch.testing.assert_close(layer.weight, expected)
    assert layer.weight.isfinite().all()
