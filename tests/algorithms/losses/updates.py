"""Makes the package's real updates, and compares them with a loss that is written out in NumPy.

Such a loss is a function of the weights. What its equations hold constant, it takes from a copy of
them that never changes. So its finite differences are the gradient that the update must follow.
"""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms import Exploration, Noise, PolicyInput
from apex_zmq.learner.trainer import Trainer
from tests.algorithms.losses.episodes import STORY, Rows, is_first
from tests.pipeline import resolve_config

SHARED = {"gamma": 0.8, "learning_rate": 0.02}
_NUDGE = 1e-7


class SameNoise(Noise):
    """Each draw starts from the seed 0, so that the order of the draws does not matter."""

    def draw(self, sampler):
        return super().draw(lambda _: sampler(np.random.default_rng(0)))


class Update(NamedTuple):
    weights: dict  # before it
    statistics: dict
    priorities: torch.Tensor | None
    gradients: dict  # that the optimizers got, by the parameter's name


class Run:
    """A trainer with random weights, a target network with others, and rows to train on."""

    def __init__(self, name, actions, settings, noise=SameNoise, *, target_likeness=0):
        settings = {"name": name, **SHARED, **settings}
        is_shown = "imitation_cost" in settings or name in algorithms.OFFLINE
        layers = {"hidden": [6], "head_hidden": [5], "recurrent": settings.pop("recurrent", False)}
        layers |= {"lstm_size": 3} if layers["recurrent"] else {}
        env = {"id": "tests.algorithms.losses.episodes:Blank", "kwargs": {"actions": actions}}
        config = {"env": {**env, "frame_stack": 2}, "algorithm": settings, "network": layers}
        config["data"] = {"datasets": ["unread"] * is_shown}
        self.algorithm = algorithms.build(*resolve_config(config))
        self.algorithm.rng = noise(np.random.default_rng(0))
        self.trainer = Trainer(self.algorithm, torch.device("cpu"))
        self.settings, self.window = self.algorithm.settings, self.algorithm.window
        self.rows = Rows(actions, self.algorithm.state_size)
        self.items = self.rows.items(self.window)
        if is_shown:  # the batch is all the items
            share = 1 if self.algorithm.is_offline() else 3
            self.algorithm.demonstrations = len(self.items) // share
        self.shown = self.items[len(self.items) - self.algorithm.demonstrations :]
        _randomize(network := self.trainer.network, seed=2)
        self.online = weights_of(network)
        if (target := self.trainer.context.target) is not None:
            _randomize(target, seed=3)
            for own, online in zip(target.parameters(), network.parameters(), strict=True):
                own.lerp_(online.detach(), target_likeness)
            self.target = weights_of(target)

    def train(self, batch):
        """Returns the updates of one batch."""
        trainer, gradients, updates = self.trainer, {}, []
        names = {parameter: name for name, parameter in trainer.network.named_parameters()}
        for optimizer in trainer.context.optimizers.values():

            def step(given, rate, parameters=optimizer.parameters, step=optimizer.step):
                for parameter, gradient in zip(parameters, given, strict=True):
                    gradients[names[parameter]] = gradient.double().numpy()
                step(given, rate)

            optimizer.step = step
        weights = weights_of(trainer.network)
        for priorities in trainer.train(trainer.prepare(batch)):
            updates.append(Update(weights, trainer.take_statistics(), priorities, {**gradients}))
            weights = weights_of(trainer.network)
        return updates

    @torch.no_grad()
    def act(self):
        """Acts on the rows, which keep those actions and states. Returns the items' priorities."""
        rows, algorithm, extras = self.rows, self.algorithm, []
        exploration = Exploration(algorithm.rng, torch.tensor([0.9]), torch.zeros(1, 0))
        state = torch.zeros(1, algorithm.state_size)
        for t in range(len(STORY)):
            rows.state[t] = 0 if is_first(t) else state[0].numpy()
            inputs = (torch.tensor(x)[None] for x in (rows.stack(t), rows.reward[t], rows.state[t]))
            action, extra, state, _ = algorithm.act(PolicyInput(*inputs), exploration)
            rows.action[t] = action[0].numpy()
            extras.append(extra)
        chunk = {name: getattr(rows, name)[None] for name in ("reward", "flags", "state")}
        chunk |= {name: np.stack([each[name] for each in extras], 1) for name in extras[0]}
        items = algorithm.describe_items(chunk, self.trainer.context)
        return items["priority"][items["steps"] > 0]


def weights_of(network):
    return {name: np.array(x.numpy(), float) for name, x in network.state_dict().items()}


def _randomize(network, seed):
    """A new network's outputs are so near 0 that they would hide most mistakes."""
    rng, parameters = np.random.default_rng(seed), dict(network.named_parameters())
    for name, tensor in network.state_dict().items():
        if name in parameters or name.endswith(".mean"):
            deviation = 0.1 if name.endswith(("sigma", "embedding.weight")) else 0.45
            tensor.copy_(torch.tensor(rng.normal(0, deviation, tensor.shape)))
        elif name.endswith(".variance"):
            tensor.copy_(torch.tensor(rng.uniform(2, 4, tensor.shape)))
        elif name.endswith(".count"):
            tensor.fill_(50)


def expect_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5)


def expect_gradients(update, loss, prefix=""):
    """Compares the gradient of each parameter with this prefix, along one random direction."""
    rng, w, found, expected = np.random.default_rng(4), update.weights, {}, {}
    level = loss(w)
    for name, gradient in update.gradients.items():
        if name.startswith(prefix):
            direction = rng.normal(size=gradient.shape)
            found[name] = (gradient * direction).sum()
            expected[name] = (loss({**w, name: w[name] + _NUDGE * direction}) - level) / _NUDGE
    assert max(map(abs, expected.values())) > 0.01
    assert found == pytest.approx(expected, rel=1e-3, abs=5e-5)
