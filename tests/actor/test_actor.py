import weakref

import numpy as np
import pytest

from apex_zmq import algorithms
from apex_zmq.acting.agent import Agent
from apex_zmq.transport.records import ActorAssignment
from tests.pipeline import every_item, make_actor, play, quick_config, resolve_config, toy


def test_resets_are_not_counted_as_steps():
    actor = make_actor(resolve_config(toy("Script")))
    play(actor, 40)
    progress = actor.progress()
    assert (progress.env_steps, progress.episodes, progress.returns) == (30, 10, [3] * 10)


def test_returns_are_whole_games_unclipped():
    overrides = {"env.life_loss_terminal": True, "algorithm.clip_rewards": True}
    actor = make_actor(resolve_config(toy("Lives"), overrides))
    play(actor, 14)
    assert actor.progress().returns == [21, 21]


def test_an_array_that_the_environment_overwrites_is_stored_as_it_was():
    resolved = resolve_config(toy("Script", rewards=[0] * 9))
    batch = every_item(resolved, play(make_actor(resolved), 5))
    assert batch.observation[:, 0, 1].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("env", [{"id": "CartPole-v1"}, {"id": "Acrobot-v1"}])
@pytest.mark.parametrize("actors", [1, 2, 5])
def test_each_environment_has_its_own_trajectory_and_epsilon(env, actors):
    resolved = resolve_config({"env": env}, {"algorithm.epsilon_decay_steps": 0})
    starts, epsilons = set(), set()
    for index in range(actors):
        actor = make_actor(
            resolved, 4, ActorAssignment(index=index, first_env=4 * index, total_envs=4 * actors)
        )
        starts.update(map(np.ndarray.tobytes, play(actor, 1)[0].columns["observation"][:, 0]))
        epsilons.update(actor._agent._inputs[3].tolist())  # what the network was given
    assert len(starts) == len(epsilons) == 4 * actors
    assert (max(epsilons), min(epsilons)) == pytest.approx((0.4, 0.4**8))


@pytest.mark.parametrize("algorithm", algorithms.ALGORITHMS)
def test_acting_keeps_nothing_of_earlier_steps(algorithm):
    resolved = resolve_config(quick_config(algorithm))
    agent, step = Agent(resolved, 2), resolved.environments(2).reset(0)
    decision = agent.greedy(step)
    arrays = [weakref.ref(a) for a in decision.values()]
    del decision
    for _ in range(3):
        agent.greedy(step)
    assert all(array() is None for array in arrays)
