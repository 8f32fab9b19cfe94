"""Steps in, losses out, for IMPALA, APPO, PPO and A3C alike."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms import Optimizer, PolicyGradient, v_trace
from apex_zmq.algorithms.ppo import gae
from apex_zmq.algorithms.returns import Estimates
from apex_zmq.experience.rows import FINAL
from apex_zmq.learner.trainer import Trainer
from tests.pipeline import (
    begin,
    context_of,
    every_item,
    expect_the_same_update,
    loss_of,
    make_actor,
    parameters_of,
    play,
    resolve_config,
    take_gradients,
    toy,
)


@pytest.fixture(params=["impala", "appo", "ppo", "a3c"])
def name(request):
    return request.param


def build(name, config, settings=None, **sections):
    settings = {"name": name, "normalize_advantages": False, "unroll_length": 5, **(settings or {})}
    resolved = resolve_config(config, {"algorithm": settings, **sections, "learner.capture": False})
    return resolved, algorithms.build(*resolved)


def unrolls(resolved, algorithm, steps, envs=1):
    """What reaches the loss: on the learner, or for A3C on the actor."""
    actor, seen = make_actor(resolved, envs), []
    actor.load(parameters_of(algorithm))
    if algorithm.flow != "lockstep":
        return every_item(resolved, play(actor, steps))
    own = actor._agent.algorithm
    own.gradient = lambda batch, c: seen.append(batch) or type(own).gradient(own, batch, c)
    play(actor, steps)
    return seen[0]._make(x[0] if x[0] is None else torch.cat(x) for x in zip(*seen, strict=True))


def rollouts_of(algorithm, batch):
    return PolicyGradient.prepare(algorithm, batch)


def unroll_loss(algorithm, batch, target=None, env_steps=0):
    with torch.no_grad():
        ready = algorithm.begin_batch(rollouts_of(algorithm, batch), context_of(algorithm, target))
    return loss_of(algorithm, ready, target, env_steps)


def estimates_in_loss(algorithm, batch, target=None):
    seen, module = [], type(algorithm).__module__

    def note_gae(value, *arguments):
        advantage = gae(value, *arguments)
        seen.append(Estimates(value[:, :-1] + advantage, advantage))
        return advantage

    def note_v_trace(*arguments):
        seen.append(v_trace(*arguments))
        return seen[-1]

    with patch.multiple(module, create=True, gae=note_gae, v_trace=note_v_trace):
        unroll_loss(algorithm, batch, target)
    return seen[0]


def set_value(algorithm, weights, bias):
    """For a network with no hidden layer."""
    output = algorithm.network.value.output
    output.weight.data[0], output.bias.data[0] = torch.tensor(weights), bias


@pytest.mark.parametrize(("terminate", "advantage"), [(False, -0.2), (True, -2)])
def test_the_advantage_at_an_episodes_end(name, terminate, advantage):
    config = toy("Script", rewards=[0], terminate=terminate)
    resolved, algorithm = build(name, config, {"gamma": 0.9}, network={"hidden": []})
    set_value(algorithm, [48.0, 0], 2)  # 2 throughout the first episode, and 50 in the second
    found = estimates_in_loss(algorithm, unrolls(resolved, algorithm, 5)).advantage
    assert found[0, :2].tolist() == pytest.approx([advantage, 0], abs=1e-5)


def test_a_time_limit_bootstraps_from_the_final_observation(name):
    settings = {"gamma": 0.5, "trace_lambda": 1}
    resolved, algorithm = build(
        name, toy("Script", rewards=[1, 2]), settings, network={"hidden": []}
    )
    set_value(algorithm, [100.0, 4], 0)  # 8 at the final observation
    target = estimates_in_loss(algorithm, unrolls(resolved, algorithm, 5)).target
    assert target[0, :2].tolist() == pytest.approx([4, 6])


def test_ten_episodes_of_three_steps_are_thirty_trained_steps(name):
    resolved, algorithm = build(name, toy("Script"), {"unroll_length": 7})
    rollouts = rollouts_of(algorithm, unrolls(resolved, algorithm, 40))
    trained = rollouts.weight > 0
    now, after = rollouts.observation[:, :-1][trained], rollouts.observation[:, 1:][trained]
    assert now.tolist() == [[episode, t] for episode in range(10) for t in range(3)]
    assert torch.equal(after, now + torch.tensor([0, 1]))
    assert sum(chunk.steps for chunk in play(make_actor(resolved), 40)) == 30


def test_the_last_step_of_an_unroll_is_trained_on_once(name):
    config = toy("Script", rewards=[0, 0, 0, 0, 1] * 9)
    resolved, algorithm = build(
        name, config, {"gamma": 0.5, "trace_lambda": 1}, network={"hidden": []}
    )
    set_value(algorithm, [0.0, 0], 0)
    batch = unrolls(resolved, algorithm, 20)
    assert batch.observation[:, :-1, 1].flatten().tolist() == list(range(20))
    expected = [[1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]] * 4
    np.testing.assert_allclose(estimates_in_loss(algorithm, batch).advantage, expected, atol=1e-5)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("config", [toy("Noise"), toy("Aim", space="Box")], ids=["image", "box"])
def test_the_learners_outputs_are_the_actors(name, recurrent, config):
    sections = {"network": {"recurrent": recurrent}, "env.frame_stack": 3}
    resolved, algorithm = build(name, config, {"normalize_observations": True}, **sections)
    algorithm.network.observations.mean += 100 if "Noise" in config["env"]["id"] else 1000
    algorithm.network.observations.variance *= 1000
    algorithm.network.policy.output.weight.data *= 100
    rollouts = rollouts_of(algorithm, unrolls(resolved, algorithm, 60, envs=3))
    assert rollouts.first[:, 1:].any()  # some span a reset
    assert not rollouts.first[:, 0].all()  # and some start within an episode
    policy = algorithm.network(rollouts.observation, rollouts.first, rollouts.state).policy
    log_prob = algorithm.distribution.log_prob(policy[:, :-1], rollouts.action).detach()
    torch.testing.assert_close(log_prob * rollouts.weight, rollouts.log_prob * rollouts.weight)


@pytest.mark.parametrize("recurrent", [False, True])
def test_final_observations_add_nothing_to_loss_gradient_or_statistics(name, recurrent):
    settings = dict.fromkeys(["normalize_advantages", "normalize_observations"], True)
    config = toy("Script", terminate=True)
    resolved, algorithm = build(name, config, settings, network={"recurrent": recurrent})
    batch = unrolls(resolved, algorithm, 40, envs=2)
    final = (batch.flags & FINAL) != 0
    scrambled = batch._replace(
        observation=batch.observation - 7 * final[..., None],
        action=batch.action ^ final,
        log_prob=batch.log_prob - 3 * final,
    )
    expect_the_same_update(
        algorithm, unroll_loss(algorithm, batch), unroll_loss(algorithm, scrambled)
    )


def test_schedules_follow_the_runs_steps(name):
    schedules = {"learning_rate": [[100, 1e-2], [200, 0]], "entropy_cost": [[0, 3], [100, 1]]}
    resolved, algorithm = build(name, toy("Noise"), schedules)
    batch, losses = unrolls(resolved, algorithm, 5), []
    for env_steps in (0, 50, 999):
        losses.append(unroll_loss(algorithm, batch, env_steps=env_steps))
    entropy = losses[0].statistics["entropy"].item()
    gains = [(loss.total - losses[0].total).item() for loss in losses]
    assert gains == pytest.approx([0, entropy, 2 * entropy], abs=1e-3)

    trainer, batch = (
        Trainer(algorithm, torch.device("cpu")),
        every_item(resolved, play(make_actor(resolved), 5)),
    )
    for env_steps, rate in [(150, 5e-3), (999, 0)]:
        before = algorithm.network.value.output.bias.item()
        next(trainer.train(trainer.prepare(batch), env_steps))
        assert abs(algorithm.network.value.output.bias.item() - before) == pytest.approx(rate, 0.01)


def test_an_a3c_learner_applies_the_actors_own_gradient():
    settings = {"normalize_returns": True, "normalize_observations": True}
    sections = {"network": {"convolutions": [[4, 3, 1]]}, "learner": {"mixed_precision": False}}
    resolved, a3c = build("a3c", toy("Noise"), settings, **sections)
    expected = unroll_loss(a3c, unrolls(resolved, a3c, 5, envs=3))
    expected.total.backward()
    gradients = take_gradients([*a3c.network.parameters()])
    actor = make_actor(resolved, 3)
    actor.load(parameters_of(a3c))
    (chunk,) = play(actor, 5)
    assert (chunk.columns, chunk.frames) == ({}, b"")
    sent = every_item(resolved, [chunk])
    with patch.object(Optimizer, "step") as step:
        loss = a3c.update(sent, context_of(a3c))
    torch.testing.assert_close(step.call_args.args[0], gradients)
    torch.testing.assert_close((loss.total, loss.statistics), (expected.total, expected.statistics))
    assert a3c.network.returns.count == a3c.network.observations.count == chunk.steps


def test_an_a3c_rollout_has_one_set_of_weights():
    resolved, a3c = build("a3c", toy("Script"))
    actor, versions = make_actor(resolved), []
    for version in range(10):
        actor.load(parameters_of(a3c, version))
        actor.step()
        versions.append(actor.version)
        actor.cut()
    assert versions == [0] * 5 + [5] * 5


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective"), [(1.1, 1, 1.1), (2, 1, 1.2), (2, -1, -2), (0.5, -1, -0.8)]
)
def test_appo_clips_its_objective(ratio, advantage, objective):
    resolved, appo = build("appo", toy("Noise"))
    with torch.no_grad():
        seen = begin(appo, unrolls(resolved, appo, 10))
    estimates = seen.estimates._replace(advantage=torch.full_like(seen.log_prob, advantage))
    loss = loss_of(appo, seen._replace(log_prob=seen.log_prob - np.log(ratio), estimates=estimates))
    assert -loss.statistics["policy_loss"].item() == pytest.approx(objective, abs=1e-5)


def test_appos_penalty_is_the_divergence_from_the_target():
    losses = []
    for cost in (0, 3):
        torch.manual_seed(0)
        resolved, appo = build("appo", toy("Noise"), {"kl_cost": cost})
        appo.network.policy.output.weight.data[:] = appo.network.policy.output.bias.data[:] = 0
        with torch.no_grad():
            seen = begin(appo, unrolls(resolved, appo, 10))
        appo.network.policy.output.bias.data[0] = np.log(4)  # from 1:1 to 4:1
        losses.append(loss_of(appo, seen).total.item())
    assert losses[1] - losses[0] == pytest.approx(3 * np.log(1.25), abs=1e-3)


@pytest.mark.parametrize("name", ["impala", "appo"])
@pytest.mark.parametrize(("actors", "rho"), [(1.0, 0.5), (0.25, 1.0)])
def test_the_ratio_is_the_learners_probability_over_the_actors(name, actors, rho):
    """The learner gives each of two actions a half, and the episode pays 4 in its one step."""
    config = toy("Script", rewards=[4], terminate=True)
    resolved, algorithm = build(name, config, network={"hidden": []})
    for parameter in algorithm.network.parameters():
        parameter.data.zero_()
    batch = unrolls(resolved, algorithm, 5)
    batch.log_prob.fill_(np.log(actors))
    assert estimates_in_loss(algorithm, batch).advantage[0, 0].item() == pytest.approx(4 * rho)


def test_appo_takes_its_values_and_its_old_policy_from_the_target_network():
    resolved, appo = build("appo", toy("Script", rewards=[0] * 9), {"gamma": 0.5})
    batch, target = unrolls(resolved, appo, 5), copy.deepcopy(appo.network)
    for parameter in target.parameters():
        parameter.data.zero_()
    target.value.output.bias.data[:], target.policy.output.bias.data[0] = 8, np.log(3)
    batch.log_prob.fill_(-9)
    found = begin(appo, batch, target)
    assert found.estimates.target[0, -1].item() == pytest.approx(4)
    assert found.policy[0, 0].exp().tolist() == pytest.approx([0.75, 0.25])
