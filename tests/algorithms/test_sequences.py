"""Recurrent replay, for each algorithm that has it."""

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.acting.agent import Agent
from apex_zmq.algorithms.sequences import mixed_priority
from apex_zmq.experience.rows import FINAL, FIRST, Step
from apex_zmq.learner.feed.shard_sampler import make_sampler
from apex_zmq.replay.shard import make_shard
from apex_zmq.transport.messages import Request
from tests.pipeline import (
    begin,
    every_item,
    expect_the_same_update,
    loss_of,
    make_actor,
    parameters_of,
    play,
    resolve_config,
    toy,
)


@pytest.fixture(params=["r2d2", "iqn", "rainbow"])
def config_with(request):
    settings = {"name": request.param, "burn_in": 3, "sequence_length": 6, "n_step": 2}
    return lambda config, overrides=None: resolve_config(
        config, {"algorithm": settings, "network.recurrent": True, **(overrides or {})}
    )


@pytest.mark.parametrize("burn_in", [0, 3])
def test_the_learners_outputs_are_the_actors(config_with, burn_in):
    overrides = {"env.frame_stack": 2, "algorithm.burn_in": burn_in, "actors.chunk_length": 5}
    overrides["learner.capture"] = False  # a replay calls no hook
    resolved = config_with(toy("Noise"), overrides)
    actor, seen = make_actor(resolved), []
    algorithm = actor._agent.algorithm
    hook = algorithm.network.head.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    chunks = play(actor, 90)
    hook.remove()
    sequences = algorithm.prepare(every_item(resolved, chunks))
    assert sequences.inputs.first[:, 1:].any()  # some span a reset
    assert not sequences.inputs.first[:, 0].all()  # and some start within an episode
    features, following, target = sequences.features(
        algorithm.network, algorithm.network, double=True
    )
    acted, whole = torch.cat(seen), slice(0, 26)  # the last ones run past the actor's end
    rows = 3 * torch.arange(26)[:, None] + torch.arange(6)
    torch.testing.assert_close(features[whole], acted[rows])
    torch.testing.assert_close(following[whole], acted[rows + sequences.returns.steps[whole]])
    torch.testing.assert_close(target, following)


def test_burn_in_rows_add_nothing_to_the_gradient(config_with):
    resolved = config_with(toy("Script", rewards=[1] * 99))
    algorithm, batch = (
        algorithms.build(*resolved),
        every_item(resolved, play(make_actor(resolved), 30)),
    )
    batch.observation.requires_grad_()
    batch.state.requires_grad_()
    sequences = algorithm.prepare(batch)
    loss_of(algorithm, sequences._replace(steps=sequences.steps.sum())).total.backward()
    reached = batch.observation.grad.abs().sum((0, 2)) > 0
    assert reached.tolist() == [False] * 3 + [True] * 6 + [False] * 2
    assert batch.state.grad is None


def test_burn_in_and_final_rows_add_nothing_to_loss_gradient_or_priority(config_with):
    resolved = config_with(toy("Script", rewards=[1, 2], terminate=True))  # a stride is an episode
    algorithm, batch = (
        algorithms.build(*resolved),
        every_item(resolved, play(make_actor(resolved, 2), 30)),
    )
    assert (batch.flags[:, 3] & FIRST).all()
    final, burn_in = (batch.flags & FINAL) != 0, torch.arange(11) < 3
    scrambled = batch._replace(
        observation=batch.observation - 7 * (final | burn_in)[..., None],
        action=batch.action ^ (final | burn_in),
        reward=batch.reward + 5 * burn_in,
    )
    losses = (loss_of(algorithm, begin(algorithm, each)) for each in (batch, scrambled))
    expect_the_same_update(algorithm, *losses)


def test_overlapping_sequences_count_a_step_once_in_and_each_time_out(config_with):
    overrides = {"replay": {"warmup_steps": 60, "capacity": 60}, "learner.batch_size": 2}
    resolved = config_with(toy("Script", rewards=[0] * 999), overrides)
    actor, replay = (
        make_actor(resolved),
        make_shard(resolved.config, algorithms.build(*resolved).layout),
    )
    for chunk in play(actor, 200)[:3]:
        replay.insert(chunk, actor.progress())
    assert (replay.counts.steps_inserted, replay.counts.size) == (72, 60)
    trained, sampler = [], make_sampler(resolved.config, replay.layout)
    while sample := sampler.draw(replay, Request(run_id="", updates=[])):
        trained += sample.items["steps"].tolist()
    assert trained == [6] * 18  # 8 for each of 12 steps past the warm-up, and one batch more


def test_the_network_sees_the_previous_action_and_reward(config_with):
    resolved = config_with(toy("Script"))
    agent = Agent(resolved, 1)

    def value(reward, flags=0, remember=False):
        row = np.ones((1, 2), np.float32), np.array([reward]), np.uint8([flags])
        return agent.greedy(Step(*row, np.arange(1), None), remember=remember)["value"].item()

    first = value(0, remember=True)
    assert value(0) != value(1)
    assert value(5, FIRST) == first  # a reward from the episode before is not seen
    before = value(0)
    agent._state[:, -2:] = 1 - agent._state[:, -2:]
    assert value(0) != before


def test_the_priority_mixes_the_largest_and_the_mean_error():
    errors, is_step = torch.tensor([[1.0, 99, 5, 3]]), torch.tensor([[True, False, True, True]])
    assert mixed_priority(errors, is_step, 0.9).item() == pytest.approx(0.9 * 5 + 0.1 * 3)


def test_states_stay_with_their_sequences_as_the_table_turns_over(config_with):
    overrides = {"replay": {"capacity": 40, "warmup_steps": 1}, "actors.chunk_length": 1}
    resolved = config_with(toy("Script", rewards=[0] * 999), overrides)
    algorithm, actor = algorithms.build(*resolved), make_actor(resolved)
    actor.load(parameters_of(algorithm))
    replay, sent = make_shard(resolved.config, algorithm.layout), {}
    for chunk in play(actor, 200)[:-1]:
        sent[chunk.columns["observation"][0, 3, 1]] = chunk.items["state"][0, 0]
        replay.insert(chunk, actor.progress())
        sample = replay._table.sample(4)
        starts = sample.columns["observation"][:, 3, 1]
        np.testing.assert_array_equal(sample.items["state"], [sent[start] for start in starts])
    assert sum(state is not None for state in replay._table._ring._items["state"]) <= 14
