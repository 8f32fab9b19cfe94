import itertools
import json

import pytest
from click.testing import CliRunner

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.cli import results
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.networks.weights import to_arrays
from tests.levels import Level, level
from tests.pipeline import resolve_config, simulator, toy


class Coin(Level):
    """One step, which pays 1 with the chance `level`."""

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, float(self.np_random.random() < self.level), True, False, {}


class Brittle(Level):
    """Each one that is built fails as its ninth episode begins, if its level is 0."""

    begun = 0

    def reset(self, **options):
        self.begun += 1
        assert self.level or self.begun != 9
        return super().reset(**options)


def coin(chance):
    config = level(level=chance)
    config["env"]["id"] = "tests.evaluator.test_evaluator:Coin"
    return config


def evaluate(config, overrides):
    resolved = resolve_config(config, overrides)
    return (
        Evaluator(resolved)
        .evaluate(to_arrays(algorithms.build(*resolved).network.state_dict()))
        .returns
    )


def test_episodes_are_cut_at_the_step_cap():
    overrides = {"evaluation": {"episodes": 3, "max_steps": 7}}
    assert evaluate(toy("Script", rewards=[1] * 100), overrides) == [7] * 3


def test_it_plays_whole_games_and_as_many_as_asked():
    overrides = {"evaluation.episodes": 37, "env.life_loss_terminal": True}
    assert evaluate(toy("Lives"), overrides) == [21] * 37


@pytest.mark.parametrize(("target", "episodes"), [(3, 7), (4, 2)])
def test_only_a_score_that_would_stop_the_run_is_confirmed(target, episodes):
    overrides = {"evaluation": {"episodes": 2, "confirm_episodes": 5}, "stop.eval_return": target}
    assert len(evaluate(toy("Script"), overrides)) == episodes


def test_confirming_ends_once_the_mean_is_below_the_target():
    overrides = {"evaluation": {"episodes": 2, "confirm_episodes": 20}, "stop.eval_return": 7}
    assert evaluate(toy("Tiring"), overrides) == [10, 10, 6, 6, 2, 2]


@pytest.mark.parametrize(
    ("config", "target", "episodes"),
    [(coin(1), 1, 20 + 20), (coin(0.5), 0.1, 20 + 20), (coin(0.5), 0.9, 20)],
)
def test_by_default_a_clear_result_takes_one_more_evaluation(config, target, episodes):
    overrides = {"evaluation.episodes": 20, "stop.eval_return": target}
    assert len(evaluate(config, overrides)) == episodes


def test_by_default_no_lucky_evaluation_reaches_a_target():
    """Without confirmation, two in five of these evaluations would."""
    resolved = resolve_config(coin(0.8), {"evaluation.episodes": 4, "stop.eval_return": 0.9})
    evaluator = Evaluator(resolved)
    weights = to_arrays(algorithms.build(*resolved).network.state_dict())
    found = [evaluator.evaluate(weights) for _ in range(100)]
    assert sum(len(scores.returns) > 4 for scores in found) > 25
    assert max(scores.mean for scores in found) < 0.9
    assert evaluator.steps == 4 * 100  # so a near miss does not put off the next evaluation


def test_a_target_that_a_resume_sets_is_confirmed_too(tmp_path):
    first = {"stop.updates": 2, "evaluation.episodes": 1}
    runs = (tmp_path / str(seed) for seed in itertools.count())
    lucky = next(
        run
        for run in runs
        if apex_zmq.train(coin(0.5), run, first | {"seed": int(run.name)}, serial=True)[
            "eval_return"
        ]
    )
    more = {"stop": {"updates": 4, "eval_return": 1}}
    assert apex_zmq.train(None, lucky, more, serial=True, resume=True)["stop_reason"] == "updates"


def test_the_record_and_evaluate_count_faulted_and_capped_episodes(tmp_path):
    overrides = {"env.id": "tests.evaluator.test_evaluator:Brittle", "stop.updates": 1}
    overrides["evaluation"] = {"episodes": 45, "max_steps": 2, "env.kwargs.level": 0}
    apex_zmq.train(level(), tmp_path, overrides, serial=True)
    record = json.loads((tmp_path / "evaluations.jsonl").read_text().splitlines()[0])
    found = json.loads(CliRunner().invoke(results.evaluate, [str(tmp_path), "--json"]).stdout)
    for each in (record, found):
        assert (each["faulted_episodes"], each["capped_episodes"]) == (5, 45)
    assert "played again: 5" in CliRunner().invoke(results.evaluate, [str(tmp_path)]).stdout


@pytest.mark.parametrize(("fails_at", "max_steps", "counts"), [(34, 9, (5, 0)), (None, 1, (0, 45))])
def test_faulted_and_capped_games_are_counted_too(fails_at, max_steps, counts):
    config = {"env": {"id": "tests.games:Shifts", "kwargs": {"fails_at": fails_at}}}
    overrides = {"evaluation": {"episodes": 45, "max_steps": max_steps}, "actors.envs": 1}
    resolved = resolve_config(config, overrides)
    weights = to_arrays(algorithms.build(*resolved).network.state_dict())
    scores = make_evaluator(resolved).evaluate(weights)
    assert (scores.faulted_episodes, scores.capped_episodes) == counts


def test_a_confirmation_that_is_cut_short_says_so():
    resolved = resolve_config(coin(1), {"stop.eval_return": 1})
    weights = to_arrays(algorithms.build(*resolved).network.state_dict())
    turns = itertools.count()
    cut = Evaluator(resolved).evaluate(weights, lambda: next(turns) < 3)
    assert (cut.mean, cut.cut_short, cut.unconfirmed) == (1, False, True)
    assert not Evaluator(resolved).evaluate(weights).unconfirmed


def test_an_episode_that_a_fault_cuts_is_played_again():
    config = simulator("Counter", fault="raise", every=1)
    assert evaluate(config, {"evaluation.episodes": 40, "actors.envs": 1}) == [7] * 40
