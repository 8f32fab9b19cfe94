"""Self-play on Nim, where the first player wins from four stones by taking one."""

import json
from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq.actor.actor import Actor
from apex_zmq.config.evaluation import SelfPlaySettings
from apex_zmq.envs.games.lineups import Lineups
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.networks.weights import snapshot, to_arrays
from apex_zmq.self_play.exchange import FetchedPool, PoolIndex, PoolPublisher, PoolWeights
from apex_zmq.self_play.parts import Member, Pool
from apex_zmq.self_play.pool import OpponentPool, read_members
from apex_zmq.self_play.rating import performance_rating
from apex_zmq.spaces.spaces import Agents
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.tools import pitfalls
from apex_zmq.tools.init import write_config
from apex_zmq.transport.records import ActorAssignment, Parameters
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import every_item, make_actor, play, resolve_config
from tests.processes import read_summary

PERFECT, TAKE_ONE = "tests.games:perfect_nim", "tests.games:take_one"


def nim(stones=4, **self_play):
    return {
        "env": {"id": "tests.games:Nim", "kwargs": {"stones": stones}},
        "algorithm": {"name": "impala", "learning_rate": 3e-3, "unroll_length": 8},
        "network": {"hidden": [32]},
        "self_play": {"enabled": True, **self_play},
    }


def always_taking(resolved, stones):
    """Returns weights that take so many stones wherever the mask lets them."""
    network = make_actor(resolved)._agent.algorithm.network
    network.policy.output.bias.data[stones - 1] = 50
    return to_arrays(snapshot(network))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("nim")
    config = nim(7, every_steps=2000, pool_size=4, evaluation_opponents=[PERFECT, "random"])
    apex_zmq.train(config, path, {"stop.env_steps": 16_000}, serial=True)
    return path


@pytest.mark.parametrize("parallel", [False, True])
def test_only_the_learning_sides_steps_are_kept(parallel):
    resolved = resolve_config(nim(current=0, pool=1, fixed=0), {"actors.parallel": parallel})
    pool = Pool((Member(0, 0, 0.0, always_taking(resolved, 2)),))
    assignment = ActorAssignment(index=0, first_env=0, total_envs=2)
    actor = Actor(resolved, resolved.environments(2, synchronous=True), assignment, pool)
    actor.load(Parameters(run_id="", version=0, weights=always_taking(resolved, 1)))
    with closing(actor.envs):
        chunks = play(actor, 80)
    batch, progress = every_item(resolved, chunks), actor.progress()
    assert set(batch.action.flatten().tolist()) == {0}
    # It leaves 3 and then takes the last, or finds 2 and leaves the last.
    assert (progress.info["return/first"], progress.info["return/second"]) == (1, -1)
    assert sum(chunk.steps for chunk in chunks) == progress.env_steps
    assert progress.info["win_rate/pool"] == pytest.approx(np.mean(np.array(progress.returns) > 0))


def test_evaluation_plays_each_opponent_on_each_side_equally_often():
    config = nim(opponents=[TAKE_ONE, PERFECT], opening_moves=0)
    resolved = resolve_config(config, {"evaluation.episodes": 14, "actors.envs": 3})
    pool = Pool((Member(0, 0, 100.0, always_taking(resolved, 1)),))
    with closing(make_evaluator(resolved, pool)) as evaluator:
        scores = evaluator.evaluate(always_taking(resolved, 1))
    # Of two who take one each, the second wins. The perfect player wins on both sides.
    assert scores.returns == [-1, 0] * 7
    rates = [scores.info[f"win_rate/{name}"] for name in (TAKE_ONE, PERFECT, "pool")]
    assert (rates, scores.info["rating"]) == ([0.5, 0, 0.5], pytest.approx(100, abs=0.1))


def test_games_are_drawn_by_their_weights_and_teams_win_together():
    settings = SelfPlaySettings(enabled=True, current=1, pool=2, fixed=1, teams=[["red_*"]])
    lineups = Lineups.of(settings, Agents(learners=("red_0", "blue", "red_1"), others=()))
    rng = np.random.default_rng(0)
    drawn = [lineups.draw(rng) for _ in range(4000)]
    shares = np.bincount([each.opponent for each in drawn]) / 4000
    assert shares == pytest.approx([0.25, 0.5, 0.25], abs=0.03)
    assert {each.side for each in drawn if each.opponent} == {(0, 2), (1,)}
    red = lineups.numbered(1)
    assert [lineups.outcome(red, [4, blue, 0]) for blue in (1, 2, 3)] == [1, 0, -1]


def test_three_wins_in_four_are_a_lead_of_191_points():
    outcomes = np.tile([1, 1, 1, -1], 10_000)
    assert performance_rating(np.full(40_000, 50), outcomes) == pytest.approx(240.85, abs=0.1)
    assert 0 < performance_rating(np.zeros(10), np.ones(10)) < 600


def test_the_pool_stays_spread_and_is_read_back_with_its_ratings(tmp_path):
    resolved, run_dir = resolve_config(nim(pool_size=5)), RunDirectory(tmp_path)
    pool = OpponentPool(resolved, run_dir, 0)
    for updates in range(17):
        pool.add(updates, 100 * updates, {"weight": np.float32([updates])})
    pool.record_rating(8, 80.0)
    kept = [member.updates for member in pool.members]
    assert (len(kept), kept[0], kept[-1]) == (5, 0, 16)
    assert np.diff(kept).max() <= 6
    assert [member.rating for member in pool.members] == [10 * min(each, 8) for each in kept]
    (run_dir.pool / f"{kept[1]}.safetensors").write_bytes(b"torn")
    resumed = OpponentPool(resolved, run_dir, 15)  # from a checkpoint before the newest member
    assert resumed.members == (pool.members[0], *pool.members[2:4])


def test_the_pool_returns_to_a_store_that_lost_it(tmp_path):
    store, pool = StoreClient(f"file://{tmp_path}", "run"), Pool()
    publisher = PoolPublisher(pool, store, "id")
    for updates in range(2):
        store.remove(PoolIndex)
        store.remove(PoolWeights, 0)
        pool.members += (Member(updates, 0, 1.5, {"weight": np.float32([updates])}),)
        publisher.publish()
        for run_id, expected in (("id", pool.members), ("another run", ())):
            fetched = FetchedPool(store, run_id)
            fetched.refresh()
            assert fetched.members == expected


def test_it_learns_to_win_whenever_the_game_allows(trained):
    last = json.loads((trained / "evaluations.jsonl").read_text().splitlines()[-1])
    assert last["info"][f"win_rate/{PERFECT}"] == 0.5
    policy = apex_zmq.load_policy(trained)
    observations = ({"observation": n, "action_mask": [1, 1]} for n in (7, 5, 4, 2))
    assert [*map(policy.act, observations)] == [1, 2, 1, 2]


def test_two_checkpoints_play_each_other_and_are_filmed(trained, shell, tmp_path):
    untrained = f"--opponent={trained}/checkpoints/pool/0.safetensors"
    arguments = ["evaluate", trained, untrained, "--set=self_play.opening_moves=0", "--episodes=2"]
    result = json.loads(shell(*arguments, "--json", "--video=nim.gif").expect(0).stdout)
    assert result["returns"][0] == 1
    assert f"win_rate/{untrained.partition('=')[2]}" in result["info"]
    assert (tmp_path / "nim.gif").stat().st_size


def test_a_checkpoint_cannot_have_an_opponents_module_imported(trained):
    overrides = {"env.id": "CartPole-v1"}
    with pytest.raises(apex_zmq.ConfigError, match="perfect_nim, and a module that only"):
        apex_zmq.make_env(trained / "checkpoints/best.safetensors", overrides)


def test_processes_share_the_pool_across_a_resume_and_play_another_run(trained, tmp_path):
    config, run = nim(7, every_steps=1000, opponents=[str(trained)], fixed=0.3), tmp_path / "run"
    apex_zmq.train(config, run, {"stop.env_steps": 3000}, serial=True)
    before = [member.updates for member in read_members(RunDirectory(run))]
    apex_zmq.train(run_dir=run, overrides={"stop.env_steps": 9000}, resume=True)
    after = [member.updates for member in read_members(RunDirectory(run))]
    assert 1 < len(before) < len(after)
    assert after[: len(before)] == before
    last = json.loads((run / "evaluations.jsonl").read_text().splitlines()[-1])
    assert last["env_steps"] > 4000
    assert "rating" in last["info"]  # so the evaluator has fetched the members
    assert {"win_rate/pool", f"win_rate/{trained}"} < read_summary(run)["info"].keys()


@pytest.mark.parametrize(
    ("self_play", "message"),
    [
        ({"opponents": ["runs/none"]}, "there is no run or checkpoint at runs/none"),
        ({"evaluation_opponents": ["tests.games:Nim"]}, "defines no function of your own named"),
        ({"opponents": ["pool"]}, "its weight is self_play.pool"),
        ({"current": 0, "pool": 0, "fixed": 0}, "no game has an opponent"),
        ({"teams": [["first"], ["*"]]}, "first is in 2 teams"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, self_play, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        apex_zmq.train(nim(**self_play), tmp_path / "run", serial=True)
    assert not (tmp_path / "run").exists()


def test_a_run_of_another_game_is_refused(trained, tmp_path):
    with pytest.raises(apex_zmq.ConfigError, match="opponents: the spaces of"):
        apex_zmq.train(nim(4, opponents=[str(trained)]), tmp_path / "run", serial=True)


def test_keys_of_self_play_are_refused_unless_it_is_switched_on_or_off():
    with pytest.raises(apex_zmq.ConfigError, match=r"self_play\.pool: has no effect unless"):
        resolve_config({**nim(), "self_play": {"pool": 0.9}})
    assert not resolve_config(nim(enabled=False, pool=0.9)).config.self_play.enabled


def test_init_and_check_see_that_a_game_is_zero_sum(tmp_path):
    for game, is_zero_sum in (("Nim", True), ("Shifts", False)):
        write_config(f"tests.games:{game}", {}, tmp_path / game)
        assert resolve_config(tmp_path / game).config.self_play.enabled == is_zero_sum
    (warning,) = pitfalls.find(resolve_config(nim(enabled=False)))
    assert warning.endswith("set self_play.enabled")


@pytest.mark.parametrize(
    ("player", "message"),
    [("forgetful", "must take an observation and an agent"), ("take_two", "chose 2, which")],
)
def test_a_wrong_opponent_ends_the_run_and_is_named(tmp_path, player, message):
    config = nim(opponents=[f"tests.games:{player}"], fixed=9)
    with pytest.raises((apex_zmq.ConfigError, apex_zmq.RunError), match=f"{player} {message}"):
        apex_zmq.train(config, tmp_path, {"stop.updates": 5}, serial=True)
