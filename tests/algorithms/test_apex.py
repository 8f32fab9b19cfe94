"""Steps in, transitions out, through the actor, the chunks and the table."""

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Exploration
from apex_zmq.algorithms.trainer import Trainer
from tests.pipeline import every_item, make_actor, parameters_of, plan_of, play, toy


def transitions(plan, steps, envs=1):
    apex = algorithms.build(*plan)
    with torch.no_grad():
        batch = every_item(plan, play(make_actor(plan, envs), steps))
        return apex, apex.prepare(batch, apex.network)


@pytest.mark.parametrize("chunk_length", [1, 2, 32])
@pytest.mark.parametrize(("terminate", "discounts"), [(False, [0.125, 0.25, 0.5]), (True, [0] * 3)])
def test_returns_at_an_episodes_end(terminate, discounts, chunk_length):
    overrides = {"algorithm.gamma": 0.5, "algorithm.n_step": 3, "actors.chunk_length": chunk_length}
    plan = plan_of(toy("Script", rewards=[1, 2, 4], terminate=terminate), overrides)
    _, seen = transitions(plan, 7)
    assert seen.returns.reward.tolist() == [3, 4, 4] * 2
    assert seen.returns.discount.tolist() == discounts * 2
    assert seen.s_next.tolist() == [[0, 3]] * 3 + [[1, 3]] * 3  # the true final observations


def test_a_time_limit_bootstraps_from_the_final_observation():
    apex, seen = transitions(plan_of(toy("Script", rewards=[2]), {"algorithm.gamma": 0.5}), 1)
    first, final = apex.network(torch.tensor([[0.0, 0], [0, 1]])).detach()
    expected = (2 + 0.5 * final.max() - first[seen.a_t[0]]).abs()
    assert apex.loss(seen).priorities.item() == pytest.approx(expected.item())


def test_environments_of_one_actor_never_mix():
    _, seen = transitions(plan_of(toy("Payer"), {"algorithm.gamma": 1}), 100, envs=2)
    pay = seen.s_t[:, 0]
    assert set(pay.tolist()) == {1, 100}
    assert torch.equal(seen.returns.reward, pay * seen.returns.steps)
    assert torch.equal(seen.s_next[:, 0], pay)


def test_ten_episodes_of_three_steps_are_thirty_transitions():
    _, seen = transitions(plan_of(toy("Script"), {"algorithm.n_step": 1}), 40)
    assert seen.s_t.tolist() == [[episode, t] for episode in range(10) for t in range(3)]
    assert torch.equal(seen.s_next, seen.s_t + torch.tensor([0, 1]))


def test_a_lost_life_cuts_the_bootstrap_and_rewards_are_clipped():
    overrides = {"env.life_loss_terminal": True, "algorithm.clip_rewards": True}
    _, seen = transitions(plan_of(toy("Lives"), overrides), 6)
    assert seen.returns.reward.tolist() == [1, 0] * 3
    assert seen.returns.discount.tolist() == [0] * 6


def test_each_importance_weight_scales_its_own_loss():
    apex, seen = transitions(plan_of(toy("Script", rewards=[5, 50], terminate=True)), 2)
    loss = apex.loss(seen._replace(weight=torch.tensor([1, 0.25])))
    first, second = loss.priorities - 0.5  # Huber's linear part
    assert loss.total.item() == pytest.approx((first + 0.25 * second).item() / 2)


@pytest.mark.parametrize("double", [True, False])
def test_double_q_lets_the_online_network_choose(double):
    apex, seen = transitions(plan_of(toy("Script", rewards=[0]), {"algorithm.double": double}), 1)
    target_q = torch.full((1, 2), 200.0)
    target_q[0, apex.network(seen.s_next).argmax()] = 100
    loss = apex.loss(seen._replace(target_q_next=target_q))
    target = loss.priorities.item() + loss.statistics["mean_q"].item()
    assert target == pytest.approx(0.99 * (100 if double else 200))


def test_the_actors_priorities_are_the_learners():
    plan = plan_of(toy("Noise"), {"env.frame_stack": 3, "actors.chunk_length": 7})
    apex, actor = algorithms.build(*plan), make_actor(plan, 3)
    actor.load(parameters_of(apex))
    chunks = play(actor, 50)
    initial = [c.items["priority"][c.items["steps"] > 0] for c in chunks]
    loss = apex.loss(apex.prepare(every_item(plan, chunks), apex.network))
    np.testing.assert_allclose(np.concatenate(initial), loss.priorities, atol=1e-4)


def test_exploration_falls_to_the_papers_ladder():
    apex = algorithms.build(*plan_of(toy("Script"), {"algorithm.epsilon_decay_steps": 100}))
    ladder = np.array([0.4, 0.4**4.5, 0.4**8])
    for steps, expected in [(0, [1] * 3), (50, (1 + ladder) / 2), (100, ladder), (999, ladder)]:
        assert apex.epsilons(Exploration(None, np.array([0, 0.5, 1]), steps)) == pytest.approx(
            expected
        )


def test_the_target_network_is_copied_on_schedule():
    plan = plan_of(toy("Script"), {"algorithm.target_every_updates": 3})
    trainer = Trainer(algorithms.build(*plan), torch.device("cpu"))
    batch, same = every_item(plan, play(make_actor(plan), 9)), []
    for _ in range(6):
        trainer.update(trainer.prepare(batch))
        network, target = (trainer.state()[group] for group in ("network", "target"))
        same.append(all(np.array_equal(network[name], target[name]) for name in network))
    assert same == [False, False, True] * 2
