"""Torsos as users write them."""

import gymnasium as gym
import torch
from torch import nn


class Everything(nn.Module):
    """Flattens what it gets. It has a lazy layer, and layers that differ in training."""

    def __init__(self, space, width=32):
        super().__init__()
        self.space = space
        self.layers = nn.Sequential(
            nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(0.1), nn.ReLU()
        )

    def forward(self, observation):
        if isinstance(self.space, gym.spaces.Dict):
            assert all(observation[name].shape[1:] == box.shape for name, box in self.space.items())
            observation = torch.cat([x.view(x.shape[0], -1) for x in observation.values()], dim=1)
        return self.layers(observation.flatten(1))


class Unflattened(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return observation[:, None]


class PartlyFrozen(nn.Module):
    """Has an encoder that is frozen as a pretrained one would be, and a part that learns."""

    def __init__(self, space):
        super().__init__()
        encoder = nn.Sequential(nn.Linear(space.shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.encoder = encoder.requires_grad_(False).eval()
        self.adapter = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))

    def forward(self, observation):
        assert not any(part.training for part in self.encoder.modules())
        return self.adapter(self.encoder(observation))


class InputNormed(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.BatchNorm1d(space.shape[0]), nn.Linear(space.shape[0], 16), nn.ReLU())
