import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.nn.utils import parameters_to_vector

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.learner.trainer import Trainer
from apex_zmq.spaces.actions import describe_actions
from tests.pipeline import (
    every_item,
    loss_of,
    make_actor,
    play,
    prepared,
    resolve_config,
    toy,
    train_on,
)


def config_with(**settings):
    config = toy("Script", continuous=True, rewards=[2] * 9)
    return resolve_config(config, {"algorithm": {"name": "sac", **settings}})


def test_the_log_density_follows_the_change_of_variables_for_any_bounds():
    box = Box(np.float32([2, 5, -np.inf, -np.inf]), np.float32([4, np.inf, -10, np.inf]))
    config, spaces = config_with()
    sac = algorithms.build(config, spaces.model_copy(update={"action": describe_actions("", box)}))
    noise = torch.randn(50, 4, requires_grad=True)
    action, log_prob = sac.network.policy.sample(torch.randn(50, 2), noise)
    (slope,) = torch.autograd.grad(action.sum(), noise)
    expected = (torch.distributions.Normal(0, 1).log_prob(noise) - slope.log()).sum(-1)
    torch.testing.assert_close(log_prob, expected, atol=1e-3, rtol=0)


def test_the_target_has_the_lower_critic_and_the_entropy():
    sac, batch = prepared(config_with(gamma=0.5, initial_temperature=0.3), 1)
    critics = sac.network.critics
    critics.weights[-1].data.zero_()
    critics.biases[-1].data.view(-1)[:] = torch.tensor([1.0, -4.0])
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 1), np.float32))
    log_prob = sac.network.policy.sample(batch.s_next, noise)[1].item()
    target = 2 + 0.5 * (-4 - 0.3 * log_prob)
    expected = ((target - 1) ** 2 + (target + 4) ** 2) / 2
    assert loss_of(sac, batch).statistics["value_loss"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("target_entropy", "rises"), [(5, True), (-5, False)])
def test_the_temperature_moves_the_entropy_towards_its_target(target_entropy, rises):
    resolved = config_with(target_entropy=target_entropy)
    trainer = Trainer(algorithms.build(*resolved), torch.device("cpu"))
    train_on(trainer, every_item(resolved, play(make_actor(resolved), 9)))
    assert (trainer.network.log_alpha.item() > 0) == rises


def test_greedy_actions_come_from_the_average_of_the_policys_weights():
    resolved = config_with(average_policy_updates=4, learning_rate=0.01)
    trainer = Trainer(algorithms.build(*resolved), torch.device("cpu"))
    network, batch = trainer.network, every_item(resolved, play(make_actor(resolved), 9))
    expected = parameters_to_vector(network.policy.parameters()).detach()
    for _ in range(7):  # the last ones run as a tape
        train_on(trainer, batch)
        expected = 0.75 * expected + 0.25 * parameters_to_vector(network.policy.parameters())
    torch.testing.assert_close(parameters_to_vector(network.average.parameters()), expected)
    seen = trainer.prepare(batch).s_t
    inputs = PolicyInput(seen, *(torch.zeros(len(seen), 0) for _ in PolicyInput._fields[1:]))
    greedy = trainer.algorithm.greedy(inputs).action
    assert torch.equal(greedy, network.average(seen))
    assert not torch.allclose(greedy, network.policy(seen))


def test_the_average_can_be_turned_on_and_off_for_weights_that_exist(tmp_path):
    sets = {"replay.warmup_steps": 50, "stop.updates": 5, "evaluation.episodes": 0}
    apex_zmq.train("sac/pendulum", tmp_path, sets, serial=True)
    before = apex_zmq.load_policy(tmp_path, "last").act([1, 0, 3])
    for updates, average in ((8, 10**9), (11, None)):
        sets = {"algorithm.average_policy_updates": average, "stop.updates": updates}
        apex_zmq.train(None, tmp_path, sets, serial=True, resume=True)
        action = apex_zmq.load_policy(tmp_path, "last").act([1, 0, 3])
        assert (action == pytest.approx(before)) == bool(average)  # so long an average stands still
