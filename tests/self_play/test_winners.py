"""In self-play a score is what the game pays, and the best checkpoint is the stronger one."""

from contextlib import closing

import numpy as np
import pytest

from apex_zmq import algorithms, self_play
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.learner.checkpointer import Checkpointer
from apex_zmq.networks.weights import snapshot, to_arrays
from apex_zmq.self_play.parts import Member, Pool
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.tools.evaluate import Showing, evaluate
from apex_zmq.transport.records import Parameters, Scores
from tests.pipeline import resolve_config


def duel(overrides=None, **kwargs):
    config = {
        "env": {"id": "tests.self_play.duels:Duel", "kwargs": kwargs},
        "algorithm": {"name": "impala"},
        "network": {"hidden": [4]},
        "self_play": {"enabled": True},
    }
    return resolve_config(config, overrides)


def always(resolved, move):
    network = algorithms.build(*resolved).network
    network.policy.output.bias.data[move] = 50
    return to_arrays(snapshot(network))


def match(resolved, folder, own, other):
    """Returns what `evaluate --opponent` makes of two policies that each keep to one move."""
    paths = [folder / name for name in ("own.safetensors", "other.safetensors")]
    for path, move in zip(paths, (own, other), strict=True):
        Checkpoint(*resolved, {"updates": 1}, {"network": always(resolved, move)}).save(path)
    hidden = Showing(False, None, False)
    return evaluate(paths[0], resolved.config, "best", 20, 0, hidden, (str(paths[1]),))


def offer(resolved, folder, evaluations):
    """Returns the index of the best after each evaluation. The run is resumed between them."""
    run_dir, chosen = RunDirectory(folder), []
    run_dir.checkpoints.mkdir(parents=True)
    for version, scores in enumerate(evaluations):
        parameters = Parameters(run_id="", version=version, weights={})
        judge = self_play.for_learner(resolved, run_dir, version).judge
        Checkpointer(resolved, run_dir).offer_best(scores, parameters, judge)
        chosen.append(load_checkpoint(folder, "best").counters["updates"])
    return chosen


def games(wins, rating, count=100):
    returns = [1.0] * wins + [-1.0] * (count - wins)
    return Scores(returns=returns, lengths=[1] * count, info={"rating": rating})


@pytest.mark.parametrize(("metric", "best"), [("return", 1), ("info.win_margin", 0)])
def test_the_policy_that_earns_more_is_the_best_though_it_wins_fewer_games(tmp_path, metric, best):
    resolved = duel(
        {"evaluation": {"episodes": 400, "metric": metric}, "actors.envs": 50}, bet=True
    )
    pool = Pool((Member(0, 0, 0.0, always(resolved, 0)),))
    with closing(make_evaluator(resolved, pool)) as evaluator:
        timid, bold = (evaluator.evaluate(always(resolved, move)) for move in (0, 1))
    # Half of random play's moves are the same, and those games are draws.
    assert (timid.mean, bold.mean) == pytest.approx((-0.75, 0.75), abs=0.4)
    margins = timid.info["win_margin"], bold.info["win_margin"]
    assert margins == pytest.approx((0.25, -0.25), abs=0.1)
    assert bold.info["pool_return"] == pytest.approx(1.5, abs=0.6)
    assert offer(resolved, tmp_path / "a", [timid, bold])[-1] == best
    assert offer(resolved, tmp_path / "b", [bold, timid])[-1] == 1 - best


@pytest.mark.parametrize(
    ("kwargs", "opening_moves", "earned"),
    [
        ({}, None, 1),
        ({}, 1, 1),
        ({"length": 2, "decisive": 2}, 5, 1),
        ({"length": 12}, None, 1),
        ({"length": 3, "decisive": "all"}, None, 3),
    ],
)
def test_a_random_opening_does_not_decide_a_match(tmp_path, kwargs, opening_moves, earned):
    resolved = duel({"self_play.opening_moves": opening_moves}, **kwargs)
    found = match(resolved, tmp_path, 1, 0)
    assert (found["returns"], found["info"]["win_margin"]) == ([earned] * 20, 1)
    assert match(resolved, tmp_path, 1, 1)["returns"] == [0] * 20


def test_a_long_game_between_greedy_policies_is_not_just_repeated(tmp_path):
    found = match(duel(length=12, decisive="all"), tmp_path, 1, 0)
    assert {*found["returns"]} == {10, 11, 12}


def test_a_chain_of_ties_does_not_lower_the_score_to_beat(tmp_path):
    sliding = [games(wins, rating=10 * (90 - wins)) for wins in range(90, 74, -1)]
    chosen = offer(duel(), tmp_path, sliding)
    assert (sliding[0].mean, sliding[-1].mean, sliding[chosen[-1]].mean) == (0.8, 0.5, 0.68)


def test_the_newest_is_the_best_unless_it_is_clearly_weaker(tmp_path):
    marks = [(80, 100), (81, 50), (79, 200), (50, 900), (80, 20), (95, 0), (94, -10)]
    assert offer(duel(), tmp_path, [games(*each) for each in marks]) == [0, 1, 2, 2, 2, 5, 6]


def test_ratings_cannot_slide_either_once_every_fixed_game_is_won(tmp_path):
    perfect = [games(100, rating) for rating in (500, 460, 420, 380, 340)]
    assert offer(duel(), tmp_path, perfect) == [0, 1, 2, 2, 2]


def test_a_lucky_evaluation_does_not_keep_the_best_from_the_last(tmp_path):
    """Eight equally strong versions, of which the luckiest would be the last one time in eight."""
    rng, resolved, is_last = np.random.default_rng(0), duel(), []
    for run in range(15):
        level = [games(rng.binomial(200, 0.95), rng.normal(300, 25), 200) for _ in range(8)]
        is_last.append(offer(resolved, tmp_path / str(run), level)[-1] == 7)
    assert np.mean(is_last) >= 0.8
