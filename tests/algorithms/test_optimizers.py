import copy

import pytest
import torch
from torch import nn

from apex_zmq.algorithms.base import Settings
from apex_zmq.algorithms.optimizers import Optimizer, take_gradients

TORCH = {
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.01, eps=1e-4),
    "rmsprop": lambda parameters: torch.optim.RMSprop(parameters, 0.01, 0.95, 1e-4, centered=True),
}


@pytest.mark.parametrize("name", TORCH)
@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_steps_equal_those_of_torchs_classes(name, max_norm):
    ours = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    settings = Settings(name="", optimizer=name, optimizer_epsilon=1e-4, max_grad_norm=max_norm)
    optimizer, reference = Optimizer(ours, settings), TORCH[name](theirs.parameters())
    for images in torch.randn(10, 2, 3, 5, 5):
        for network in (ours, theirs):
            network(images).square().mean().backward()
        optimizer.step(take_gradients(optimizer.parameters), 0.01)
        nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or 1e9)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
