"""The switches that the Q-learning algorithms share."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.algorithms.returns import rescale
from apex_zmq.networks.noise import Noise, NoisyLinear
from tests.pipeline import (
    exploring,
    loss_of,
    prepared,
    resolve_config,
    take_gradients,
    toy,
)

NAMES = ["apex", "rainbow", "iqn", "r2d2"]


def fixed_target(estimates):
    """A target network that gives these [1, A, Z] estimates."""
    return SimpleNamespace(encode=lambda observation: observation, head=lambda *_: estimates)


@pytest.mark.parametrize("rescaled", [False, True])
def test_the_priority_is_the_distance_from_the_target(rescaled):
    settings = {"algorithm": {"gamma": 0.5, "rescale_values": rescaled, "huber_loss": True}}
    apex, ready = prepared(resolve_config(toy("Script", rewards=[2]), settings), 1)
    scale = rescale if rescaled else lambda value: value
    loss = loss_of(apex, ready, fixed_target(scale(torch.full((1, 2, 1), 30.0))))
    taken = apex.network.head(apex.network.torso(ready.s_t))[0, ready.a_t[0], 0]
    error = (scale(torch.tensor(2 + 0.5 * 30)) - taken).item()
    assert loss.priorities.item() == pytest.approx(error)
    assert loss.total.item() == pytest.approx(error - 0.5)  # Huber's linear part


@pytest.mark.parametrize("double", [True, False])
def test_double_q_lets_the_online_network_choose(double):
    apex, ready = prepared(
        resolve_config(toy("Script", rewards=[0]), {"algorithm.double": double}), 1
    )
    target_next = torch.full((1, 2, 1), 200.0)
    target_next[0, apex.network.head(apex.network.torso(ready.s_next)).argmax()] = 100
    loss = loss_of(apex, ready, fixed_target(target_next))
    target = loss.priorities.item() + loss.statistics["mean_q"].item()
    assert target == pytest.approx(0.99 * (100 if double else 200))


@pytest.mark.parametrize("name", NAMES)
def test_every_mix_of_switches_trains_every_weight(name):
    for double, dueling, noisy, recurrent in itertools.product([False, True], repeat=4):
        settings = {"name": name, "double": double, "dueling": dueling, "noisy": noisy}
        network = {"recurrent": recurrent, "hidden": [16], "head_hidden": [16]}
        resolved = resolve_config(toy("Noise"), {"algorithm": settings, "network": network})
        algorithm, ready = prepared(resolved, 30)
        loss_of(algorithm, ready).total.backward()
        names, parameters = zip(*algorithm.network.named_parameters(), strict=True)
        assert all(gradient.any() for gradient in take_gradients(parameters))
        found = [any(part in name for name in names) for part in ("value", "sigma", "core")]
        assert found == [dueling, noisy, recurrent]


@pytest.mark.parametrize("name", NAMES)
def test_actors_draw_their_own_noise_and_evaluation_none(name):
    algorithm = algorithms.build(
        *resolve_config(toy("Script"), {"algorithm": {"name": name, "noisy": True}})
    )
    seen = PolicyInput(torch.ones(1, 2), torch.zeros(1), torch.zeros(1, algorithm.state_size))

    @torch.no_grad()
    def value(seed=None):
        if seed is None:
            return algorithm.greedy(seen).value.item()
        return algorithm.act(seen, exploring([0], seed)).extras["best"][0, 0].item()

    greedy = value()
    assert len({greedy, value(1), value(2)}) == 3
    assert value(1) == value(1)
    for key, parameter in algorithm.network.named_parameters():
        parameter.data *= 9 if "sigma" in key else 1
    assert value() == greedy


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_environments_in_the_same_state_get_different_noise(name):
    settings = {"name": name, "noisy": True, "epsilon_decay_steps": 0}
    algorithm = algorithms.build(*resolve_config(toy("Script"), {"algorithm": settings}))
    seen = PolicyInput(torch.ones(16, 2), torch.zeros(16), torch.zeros(16, algorithm.state_size))
    decision = algorithm.act(seen, exploring([0] * 16))
    assert len(set(decision.extras["best"][:, 0].numpy().round(6))) == 16


@torch.no_grad()
def test_a_rows_own_noise_is_what_it_would_draw_alone():
    layer, rows, rng = NoisyLinear(5, 3), torch.randn(4, 2, 5), Noise(np.random.default_rng(0))
    together = layer(rows, exploring([]).rng)
    torch.testing.assert_close(together, torch.stack([layer(row, rng) for row in rows]))


@pytest.mark.parametrize(
    ("settings", "ladder"),
    [({}, [0.4, 0.4**4.5, 0.4**8]), ({"noisy": True}, [0] * 3), ({"name": "rainbow"}, [0] * 3)],
)
def test_exploration_falls_to_the_papers_ladder(settings, ladder):
    resolved = resolve_config(
        toy("Script"), {"algorithm": {"epsilon_decay_steps": 100, **settings}}
    )
    algorithm, ladder = algorithms.build(*resolved), np.array(ladder)
    for steps, expected in [(0, [1] * 3), (50, (1 + ladder) / 2), (100, ladder), (999, ladder)]:
        assert algorithm.exploration_scale(np.array([0, 0.5, 1]), steps) == pytest.approx(expected)


def test_on_atari_rescaling_takes_the_place_of_clipping():
    assert resolve_config("apex/pong").config.algorithm.clip_rewards
    assert not resolve_config("r2d2/pong").config.algorithm.clip_rewards
