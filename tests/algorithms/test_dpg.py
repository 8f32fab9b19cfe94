import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from apex_zmq import algorithms
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.algorithms.critics import clipped_double_q
from apex_zmq.algorithms.returns import NStep
from apex_zmq.spaces.actions import describe_actions
from tests.pipeline import (
    exploring,
    loss_of,
    prepared,
    resolve_config,
    take_gradients,
    toy,
)


def config_with(**settings):
    return resolve_config(
        toy("Script", continuous=True), {"algorithm": {"name": "dpg", **settings}}
    )


@torch.no_grad()
def act(dpg, envs, exploration=None):
    seen = PolicyInput(torch.ones(envs, 2), torch.zeros(envs), torch.zeros(envs, 0))
    return (
        dpg.act(seen, exploration).action.numpy()
        if exploration
        else dpg.greedy(seen).action.numpy()
    )


def test_each_environment_has_its_own_noise():
    dpg = algorithms.build(*config_with(first_noise=0.2, last_noise=0.05, noise_decay_steps=0))
    exploration = exploring(dpg.exploration_scale(np.repeat([0, 0.5, 1], 2000), 0))
    spread = act(dpg, 6000, exploration).reshape(3, -1).std(axis=1)
    assert spread == pytest.approx([0.2, 0.1, 0.05], rel=0.05)
    assert np.ptp(act(dpg, 9)) < 1e-6


@pytest.mark.parametrize(("push", "reached"), [(-50, [2, 5, -60, -50]), (50, [4, 55, -10, 50])])
def test_the_policy_spans_any_bounds_and_the_stored_action_is_the_one_taken(push, reached):
    box = Box(np.float32([2, 5, -np.inf, -np.inf]), np.float32([4, np.inf, -10, np.inf]))
    config, spaces = config_with()
    actions = describe_actions("", box)
    dpg = algorithms.build(config, spaces.model_copy(update={"action": actions}))
    dpg.network.policy.head.output.bias.data[:] = push
    assert actions.decode(act(dpg, 1))[0] == pytest.approx(reached, abs=0.1)
    stored = act(dpg, 99, exploring([1] * 99))
    taken = actions.decode(stored)
    assert all(action in box for action in taken)
    np.testing.assert_allclose(taken, stored + np.array([3, 0, 0, 0]), atol=1e-5)


def test_the_lower_critic_is_the_bootstrap():
    returns = NStep(torch.ones(2), torch.full((2,), 0.5), None)
    target = clipped_double_q(returns, torch.tensor([[2.0, 8], [6, 4]]))
    assert target.tolist() == [[2], [3]]


def test_the_policy_and_the_critics_each_follow_their_own_loss():
    dpg, steps = prepared(config_with(), 20)
    policy, critics = dpg.network.policy, dpg.network.critics
    target = clipped_double_q(steps.returns, critics(steps.s_next, policy(steps.s_next))).detach()
    ((critics(steps.s_t, steps.a_t) - target) ** 2 / 2).mean(0).sum().backward()
    expected = take_gradients([*critics.parameters()])
    (-critics(steps.s_t, policy(steps.s_t))[:, 0].mean()).backward()
    expected += take_gradients([*policy.parameters()])
    take_gradients([*critics.parameters()])
    loss_of(dpg, steps).total.backward()
    found = take_gradients([*critics.parameters(), *policy.parameters()])
    torch.testing.assert_close(found, expected)
