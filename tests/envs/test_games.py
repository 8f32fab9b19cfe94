"""Each agent of a PettingZoo environment has a trajectory of its own."""

from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.experience.rows import FINAL, FIRST, TERMINATED, TRUNCATED
from tests.pipeline import every_item, make_actor, parameters_of, play, resolve_config

TICTACTOE = {"env": {"id": "pettingzoo:classic/tictactoe-v3"}}


def game(name, **kwargs):
    return {"env": {"id": f"tests.games:{name}", "kwargs": kwargs}}


def trajectories(resolved, games, steps, choose=lambda row: 0):
    """Returns each slot's rows, as the observation, the reward and the flags."""
    rows = defaultdict(list)
    with closing(resolved.environments(games, synchronous=True)) as envs:
        step = envs.reset(0)
        for _ in range(steps):
            for slot, *row in zip(step.envs, step.observation.tolist(), *step[1:3], strict=True):
                rows[slot].append(tuple(row))
            step = envs.step(step.envs, np.array([*map(choose, step.observation)], np.int32))
    return rows


@pytest.mark.parametrize("parallel", [False, True])
def test_agents_join_late_and_leave_early(parallel):
    rows = trajectories(resolve_config(game("Shifts"), {"actors.parallel": parallel}), 2, 10)
    expected = [
        [([0, 0], 0, FIRST), ([0, 1], 1, 0), ([0, 2], 1, TERMINATED)],
        [([1, 1], 0, FIRST), ([1, 2], 10, 0), ([1, 2], 10, TERMINATED)],
        [([2, 2], 0, FIRST), ([2, 3], 100, 0), ([2, 4], 100, TRUNCATED)],
    ]
    assert [rows[slot] for slot in range(6)] == [2 * own for own in expected] * 2


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (game("Pension"), [([0], 0, FIRST), ([1], 7, TERMINATED)]),
        (game("PensionInTurns"), [([0], 0, FIRST), ([1], 7, TERMINATED)]),
        (
            game("Pension", returns=True),
            [([0], 0, FIRST), ([1], 3, TERMINATED), ([3], 0, FIRST), ([4], 5, TERMINATED)],
        ),
    ],
)
def test_what_an_agent_is_paid_after_it_has_left_goes_to_its_last_action(config, expected):
    assert trajectories(resolve_config(config), 1, 14)[1][: 2 * len(expected)] == 2 * expected


def test_a_late_reward_is_in_the_agents_return_and_in_the_score(tmp_path):
    overrides = {"algorithm.name": "impala", "stop.updates": 1, "evaluation.episodes": 1}
    summary = apex_zmq.train(game("Pension"), tmp_path, overrides, serial=True)
    assert summary["info"] == {"return/worker": 4, "return/retiree": 7}
    assert summary["eval_return"] == 5.5


def test_a_reward_that_comes_too_late_to_be_credited_names_the_agent():
    with pytest.raises(apex_zmq.ConfigError, match=r"paid retiree after .*evaluation.max_steps"):
        resolve_config(game("Pension"), {"evaluation.max_steps": 3})


@pytest.mark.parametrize(
    ("config", "agent", "wrapper", "own"),
    [
        (game("Pension"), "retiree", "ClipRewardParallelV1", 7),
        (game("Nim", stones=1), "second", "ClipRewardV1", -1),
    ],
)
def test_a_games_own_return_is_reported_beside_that_of_its_wrappers(config, agent, wrapper, own):
    wrappers = [{"id": wrapper, "kwargs": {"min_reward": 0, "max_reward": 0}}]
    resolved = resolve_config(config, {"env": {"wrappers": wrappers, "agents": [agent]}})
    play(actor := make_actor(resolved), 20)
    progress = actor.progress()
    assert (set(progress.returns), progress.info["unwrapped_return"]) == ({0}, own)


def test_the_loser_learns_that_it_lost_on_the_winners_turn():
    resolved = resolve_config(TICTACTOE, {"env.layout": "vector"})
    rows = trajectories(resolved, 1, 8, lambda row: row[:9].argmax())  # the first free square
    winner, loser = ([row[1:] for row in rows[slot]] for slot in range(2))
    assert winner == [(0, FIRST), (0, 0), (0, 0), (0, 0), (1, TERMINATED)]
    assert loser == [(0, FIRST), (0, 0), (0, 0), (-1, TERMINATED)]


@pytest.mark.parametrize("algorithm", ["apex", "r2d2", "impala"])
def test_masks_in_the_info_hold_and_each_agents_return_is_reported(algorithm):
    resolved = resolve_config(game("Nim", stones=5), {"algorithm.name": algorithm})
    actor = make_actor(resolved, envs=4)
    chunks, progress = play(actor, 60), actor.progress()
    assert (progress.env_faults, set(progress.returns)) == (0, {-1, 1})
    assert progress.info["return/first"] == pytest.approx(-progress.info["return/second"])
    assert sum(chunk.steps for chunk in chunks) == progress.env_steps


@pytest.mark.parametrize("parallel", [False, True])
def test_a_row_does_not_grow_with_the_agents_and_each_ones_return_is_reported(parallel):
    env = {"agents": ["worker_*"], "other_agents": "tests.games:eight"}
    overrides = {"env": env, "actors.parallel": parallel, "evaluation.episodes": 2}
    resolved = resolve_config(game("Roles", judge=True, workers=100), overrides)
    weights = parameters_of(algorithms.build(*resolved)).weights
    with closing((actor := make_actor(resolved, envs=2)).envs) as envs:
        play(actor, 4)
        assert envs.reset(0).info.shape == (200, 0)
    with closing(make_evaluator(resolved, synchronous=True)) as evaluator:
        evaluated = evaluator.evaluate(weights).info
    for info in (actor.progress().info, evaluated):
        assert (len(info), info["return/worker_99"], info["return/judge"]) == (101, 0, 8)
    assert evaluated["return/worker_0"] + evaluated["return/worker_1"] == 1


def test_a_game_that_fails_cuts_all_its_agents_with_no_false_transition():
    resolved = resolve_config(game("Shifts", fails_at=22), {"algorithm.name": "impala"})
    actor = make_actor(resolved, envs=2)
    batch = every_item(resolved, play(actor, 70))
    assert (actor.progress().env_faults, set(actor.progress().returns)) == (4, {2, 20, 200})
    is_step = (batch.flags[:, :-1] & FINAL) == 0
    assert not (batch.flags[:, 1:][is_step] & FIRST).any()


def test_agents_with_ids_learn_different_roles_beside_a_scripted_one(tmp_path):
    env = {"agents": ["worker_*"], "other_agents": "tests.games:eight", "agent_ids": True}
    stop = {"eval_return": 1, "env_steps": 30_000}
    overrides = {"env": env, "algorithm.name": "impala", "stop": stop}
    summary = apex_zmq.train(game("Roles", judge=True), tmp_path, overrides, serial=True)
    assert (summary["stop_reason"], summary["info"]["return/judge"]) == ("eval_return", 8)
    policy, (observations, _) = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path).reset()
    assert [policy.act(observations[f"worker_{number}"]) for number in range(2)] == [0, 1]


@pytest.mark.parametrize(
    "env_id",
    [
        "pettingzoo.classic.tictactoe_v3:env",
        "mpe2:mpe/simple_spread-v4",
        "mpe2.simple_spread_v4:parallel_env",
    ],
)
def test_a_registered_game_is_found_by_each_of_its_names(env_id):
    agents = resolve_config({"env": {"id": env_id}}).spaces.agents
    assert agents.learners in [("player_1", "player_2"), ("agent_0", "agent_1", "agent_2")]


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        (
            game("Roles", judge=True),
            {},
            r"(?s)worker_0, worker_1: .*judge: .*env.agents=\[worker_0",
        ),
        (game("Roles"), {"env.agents": ["boss"]}, "no agent is called boss; there are worker_0"),
        (game("Roles"), {"env.other_agents": "os:system"}, "os defines no function of your own"),
        (game("Roles"), {"env.other_agents": "best"}, "should be random or my_module:function"),
        (game("Roles"), {"self_play": {"enabled": True, "teams": [["*"]]}}, "needs two sides"),
        (
            {"env": {"id": "pettingzoo:classic/tictacto-v3"}},
            {},
            "did you mean classic/tictactoe-v3",
        ),
        ("apex/cartpole", {"self_play.enabled": True}, "only for a PettingZoo environment"),
    ],
)
def test_a_mistake_is_named(config, overrides, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        resolve_config(config, overrides)


def test_a_curriculum_changes_a_game_between_its_episodes():
    with closing(resolve_config(game("Nim", stones=2)).environments(1)) as envs:
        step, before = envs.reset(0), envs.first
        envs.change({"render_mode": "rgb_array"})
        for _ in range(2):
            step = envs.step(step.envs, np.zeros(len(step.envs), np.int32))
        assert (envs.first, step.reward.tolist()) == (before, [-1, 1])
        assert envs.step(step.envs, np.zeros(2, np.int32)).flags.tolist() == [FIRST]
        assert envs.first.render_mode == "rgb_array"
