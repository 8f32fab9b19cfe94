import pytest

from apex_zmq import algorithms
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.networks.weights import to_arrays
from tests.pipeline import resolve_config, simulator, toy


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


def test_an_episode_that_a_fault_cuts_is_played_again():
    config = simulator("Counter", fault="raise", every=1)
    assert evaluate(config, {"evaluation.episodes": 40, "actors.envs": 1}) == [7] * 40
