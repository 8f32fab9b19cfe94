"""Small tasks and users' code on which a careless learner finds the wrong answer without a word."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from apex_zmq.algorithms import Apex


class Lottery(gym.Env):
    """One step. Action 0 pays nothing. Action 1 usually costs 1, and is worth 1.5 on average."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, chance=0.25):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        prize = 2.5 / self.chance * (self.np_random.random() < self.chance)
        return np.zeros(2, np.float32), float(action) * (prize - 1), True, False, {}


class Sensor(gym.Env):
    """One step. The first reading is `level` plus or minus `swing`, and naming the sign pays.

    With a `bound`, the action is a number beyond it, and should be 0.5 or 1.5 away from it.
    """

    def __init__(self, level=0.0, swing=1.0, dtype="float32", pay=1.0, bound=None, nested=False):
        self.level, self.swing, self.dtype, self.pay = level, swing, dtype, pay
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), dtype)
        self.action_space, self.bound, self.nested = gym.spaces.Discrete(2), bound, nested
        if nested:
            self.observation_space = gym.spaces.Dict(meter=self.observation_space)
        if bound is not None:
            self.action_space = gym.spaces.Box(*sorted([bound, bound * np.inf]), (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_high = int(self.np_random.integers(2))
        return self._read(), {}

    def step(self, action):
        if self.bound is None:
            return self._read(), self.pay * float(action == self.is_high), True, False, {}
        miss = abs(abs(float(action[0]) - self.bound) - 0.5 - self.is_high)
        return self._read(), -miss, True, False, {}

    def _read(self):
        level = self.level + self.swing * (1 if self.is_high else -1)
        reading = np.array([level, self.np_random.normal()], self.dtype)
        return {"meter": reading} if self.nested else reading


class LateStart(nn.Module):
    """It gives zeros in its first training calls, which it counts where no attribute changes."""

    def __init__(self, space, quiet=8):
        super().__init__()
        self.quiet = quiet
        self.layers, self.book = nn.Sequential(nn.Linear(space.shape[0], 8), nn.Tanh()), [{"n": 0}]

    def forward(self, x):
        self.book[0]["n"] += self.training
        return self.layers(x) * (self.book[0]["n"] > self.quiet)


class Checkpointed(LateStart):
    def forward(self, x):
        def dropped(x):
            return nn.functional.dropout(self.layers(x), 0.3, self.training)

        return checkpoint(dropped, x, use_reentrant=False)


class Rebinding(LateStart):
    """From its ninth training call on, it replaces a weight and a buffer, and has a hook."""

    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("level", torch.zeros(1))

    def forward(self, x):
        weight = self.layers[0].weight
        if self.training and self.book[0]["n"] >= 8:
            weight.data, self.level = weight.data.clamp(-0.2, 0.2), self.level + 0.1
        if self.training and self.book[0]["n"] == 8:
            weight.register_hook(lambda gradient: gradient + 0.1)
        return super().forward(x) + self.level


class Swapping(nn.Module):
    """At its ninth training call it freezes its first layer, and thaws its second."""

    def __init__(self, space):
        super().__init__()
        self.early, self.late = (nn.Linear(space.shape[0], 4) for _ in range(2))
        self.calls = [0]
        self.late.requires_grad_(False)

    def forward(self, x):
        self.calls[0] += self.training and torch.is_grad_enabled()
        if self.training and self.calls[0] == 9:
            self.early.requires_grad_(False)
            self.late.requires_grad_(True)
        return self.early(x) + self.late(x)


class Scripted(LateStart):
    def __init__(self, space):
        super().__init__(space)
        self.layers = torch.jit.script(self.layers)

    def forward(self, x):
        return self.layers(x)


class Branching(LateStart):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, [self.layers(x)])


class FadingBonus(Apex):
    bonus = 1.0

    def update_target(self, target):
        super().update_target(target)
        self.bonus /= 2

    def target(self, returns, bootstrap):
        return super().target(returns, bootstrap) + self.bonus
