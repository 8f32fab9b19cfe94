"""Steps in, transitions out, through the actor, the chunks and the table, for each algorithm."""

import copy

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms import iqn
from apex_zmq.algorithms.returns import NStep, at_bootstrap
from apex_zmq.algorithms.transitions import Transitions
from apex_zmq.learner.trainer import Trainer
from tests.pipeline import (
    begin,
    every_item,
    loss_of,
    make_actor,
    parameters_of,
    play,
    prepared,
    resolve_config,
    toy_for,
    train_on,
)


@pytest.fixture(params=["apex", "rainbow", "iqn", "dpg", "sac", "r2d2", "recurrent iqn"])
def config_with(request, monkeypatch):
    """Without noise in the network, and with sequences that do not overlap."""
    *recurrent, name = request.param.split()
    own = {"rainbow": {"noisy": False}, "sac": {"n_step": 3}, "iqn": {"acting_quantiles": 8}}.get(
        name, {}
    )
    settings = {"algorithm": {"name": name, **own}}
    if recurrent or name == "r2d2":
        settings["algorithm"] |= {"burn_in": 2, "sequence_length": 4, "sequence_stride": 4}
        settings["network.recurrent"] = True
    draw = iqn._draw
    monkeypatch.setattr(iqn, "_draw", lambda features, count, _: draw(features, count, None))
    return lambda toy, overrides=None, **kwargs: resolve_config(
        toy_for(name, toy, **kwargs), {**settings, **(overrides or {})}
    )


def transitions(resolved, steps, envs=1):
    """Those that enter the loss, also where they come as sequences."""
    return flattened(prepared(resolved, steps, envs)[1])


def flattened(steps):
    if isinstance(steps, Transitions):
        return steps
    seen = steps.inputs.observation[:, steps.burn_in :]
    s_t = seen[:, : steps.a_t.shape[1]]
    s_next = at_bootstrap(seen.flatten(2), steps.returns).view(s_t.shape)
    s_t, a_t, s_next, *returns = (
        x[steps.is_step] for x in (s_t, steps.a_t, s_next, *steps.returns)
    )
    return Transitions(None, s_t, a_t, NStep(*returns), s_next)


@pytest.mark.parametrize("chunk_length", [1, 2, 32])
@pytest.mark.parametrize(("terminate", "discounts"), [(False, [0.125, 0.25, 0.5]), (True, [0] * 3)])
def test_returns_at_an_episodes_end(config_with, terminate, discounts, chunk_length):
    overrides = {"algorithm.gamma": 0.5, "algorithm.n_step": 3, "actors.chunk_length": chunk_length}
    seen = transitions(config_with("Script", overrides, rewards=[1, 2, 4], terminate=terminate), 7)
    assert seen.returns.reward.tolist() == [3, 4, 4] * 2
    assert seen.returns.discount.tolist() == discounts * 2
    assert seen.s_next.tolist() == [[0, 3]] * 3 + [[1, 3]] * 3  # the true final observations


@pytest.mark.parametrize("terminate", [False, True])
def test_a_time_limit_bootstraps_from_the_final_observation(config_with, terminate):
    resolved = config_with("Script", rewards=[2], terminate=terminate)
    algorithm, batch = (
        algorithms.build(*resolved),
        every_item(resolved, play(make_actor(resolved), 3)),
    )
    final = algorithm.window.before + 1

    def priority(moved_rows):
        observation = batch.observation.clone()
        observation[:, moved_rows] += 9
        ready = begin(algorithm, batch._replace(observation=observation))
        return loss_of(algorithm, ready).priorities[0].item()

    assert (priority([final]) == pytest.approx(priority([]), rel=1e-6)) == terminate
    if not resolved.config.network.recurrent:  # a sequence goes on to train on the next episode
        assert priority([final + 1]) == priority([])


def test_environments_of_one_actor_never_mix(config_with):
    seen = transitions(config_with("Payer", {"algorithm.gamma": 1}), 100, envs=2)
    pay = seen.s_t[:, 0]
    assert set(pay.tolist()) == {1, 100}
    assert torch.equal(seen.returns.reward, pay * seen.returns.steps)
    assert torch.equal(seen.s_next[:, 0], pay)


def test_ten_episodes_of_three_steps_are_thirty_transitions(config_with):
    resolved = config_with("Script", {"algorithm.n_step": 1})
    seen = transitions(resolved, 40)
    assert seen.s_t.tolist() == [[episode, t] for episode in range(10) for t in range(3)]
    assert torch.equal(seen.s_next, seen.s_t + torch.tensor([0, 1]))
    assert sum(chunk.steps for chunk in play(make_actor(resolved), 40)) == 30


def test_a_lost_life_cuts_the_bootstrap_and_rewards_are_clipped(config_with):
    overrides = {"env.life_loss_terminal": True, "algorithm.clip_rewards": True}
    seen = transitions(config_with("Lives", overrides), 6)
    assert seen.returns.reward.tolist() == [1, 0] * 3
    assert seen.returns.discount.tolist() == [0] * 6


def test_the_learners_stacks_are_the_actors(config_with):
    resolved = config_with("Noise", {"env.frame_stack": 3, "actors.chunk_length": 7})
    actor, stacks = make_actor(resolved), []

    def keep(_):
        if not was_final:
            stacks.append(actor._agent.inputs.observation.clone())

    actor.callbacks, chunks = [keep], []
    for _ in range(60):
        was_final = actor._step.flags[0] & 6
        actor.step()
        chunks += [actor.cut()] if actor.chunk_is_full else []
    batch = every_item(resolved, chunks + actor.finish())
    seen = flattened(begin(actor._agent.algorithm, batch))
    assert len(seen.s_t) == actor.env_steps
    assert torch.equal(seen.s_t, torch.cat(stacks)[: actor.env_steps])


def test_each_importance_weight_scales_its_own_loss(config_with):
    algorithm, ready = prepared(config_with("Script", rewards=[5, 50, 9], terminate=True), 8)

    unweighted = loss_of(algorithm, ready._replace(weight=0 * ready.weight)).total

    def loss(*weights):
        weight = torch.zeros_like(ready.weight)
        weight.view(-1)[:2] = torch.tensor(weights)
        return loss_of(algorithm, ready._replace(weight=weight)).total - unweighted

    assert loss(1, 0) != loss(0, 1)
    torch.testing.assert_close(loss(1, 0.25), loss(1, 0) + 0.25 * loss(0, 1))


def test_the_actors_priorities_are_the_learners(config_with):
    resolved = config_with("Noise", {"env.frame_stack": 3, "actors.chunk_length": 7})
    algorithm, actor = algorithms.build(*resolved), make_actor(resolved, 3)
    if resolved.config.algorithm.name == "sac":  # the two draw their own next actions
        algorithm.network.policy.head.output.bias.data[2:] = -20
        algorithm.network.log_alpha.data.fill_(-30)
    actor.load(parameters_of(algorithm))
    chunks = play(actor, 50)
    initial = [c.items["priority"][c.items["steps"] > 0] for c in chunks]
    loss = loss_of(algorithm, begin(algorithm, every_item(resolved, chunks)))
    np.testing.assert_allclose(np.concatenate(initial), loss.priorities, atol=1e-4)


def test_the_target_network_is_copied_on_schedule(config_with):
    resolved = config_with(
        "Script", {"algorithm.target_every_updates": 3, "algorithm.target_update_rate": 1}
    )
    trainer = Trainer(algorithms.build(*resolved), torch.device("cpu"))
    batch, same = every_item(resolved, play(make_actor(resolved), 9)), []
    is_sac = resolved.config.algorithm.name == "sac"
    for _ in range(6):
        train_on(trainer, (batch))
        network, target = (trainer.state()[group] for group in ("network", "target"))
        same.append(
            all(
                np.array_equal(network[name], target[name])
                for name in network
                if not is_sac or "critics" in name
            )
        )
    assert same == [False, False, True] * 2


def test_a_soft_update_moves_the_target_by_its_rate(config_with):
    settings = {"target_every_updates": 1, "target_update_rate": 0.25, "learning_rate": 0.1}
    resolved = config_with("Script", {f"algorithm.{key}": settings[key] for key in settings})
    trainer = Trainer(algorithms.build(*resolved), torch.device("cpu"))
    before = {name: array.copy() for name, array in trainer.state()["target"].items()}
    train_on(trainer, every_item(resolved, play(make_actor(resolved), 9)))
    name, state = [*before][-1], trainer.state()
    expected = 0.75 * before[name] + 0.25 * state["network"][name]
    assert (expected != before[name]).any()
    np.testing.assert_allclose(state["target"][name], expected, atol=1e-6)


def test_the_bootstrap_comes_from_the_target_network(config_with):
    """Its outputs are raised, which must move the targets and leave the online values alone."""
    algorithm, ready = prepared(config_with("Script", rewards=[0] * 9), 8)
    target = copy.deepcopy(algorithm.network)
    plain = loss_of(algorithm, ready, target)
    for name, parameter in target.named_parameters():
        if name.endswith(("value.output.bias", "critics.biases.2")):
            parameter.data.view(-1)[-2:] += 3
    raised = loss_of(algorithm, ready, target)
    assert raised.statistics["mean_q"] == plain.statistics["mean_q"]
    assert not torch.allclose(raised.priorities, plain.priorities, atol=0.01)
