"""A run says when its numbers show that learning has gone wrong, and is quiet otherwise."""

import re

import numpy as np
import pytest
from rich.console import Console

import apex_zmq
from apex_zmq.monitoring.health import Health
from apex_zmq.monitoring.text import ending, status_view
from tests.pipeline import resolve_config

NO_TARGET = {"stop.eval_return": None}


def warnings_after(config, means, overrides=NO_TARGET, **last):
    """Each line of the metrics has 100 new episodes. The last one also has these fields."""
    resolved, rng = resolve_config(config, overrides), np.random.default_rng(0)
    health, found = Health(resolved.config, resolved.spaces.action.floats), []
    for line, mean in enumerate(means, 1):
        returns = rng.normal(mean, 10, 100)
        report = {"env_steps": 10_000 * line, "episodes": 100 * line, "actors": [{}]}
        report |= {"episode_return": returns.mean(), "curriculum": {}, "entropy": 0.69}
        found += health.warnings(report | (last if line == len(means) else {}), returns, 1)
    return found


@pytest.mark.parametrize(
    ("config", "means", "last", "expected"),
    [
        ("apex/cartpole", [20, 400, 100], {}, "collapsed from ..... to .*: lower algorithm.le"),
        ("apex/cartpole", [20, 30], {"mean_q": -1e4}, "exploded to -10,000, where the rewards"),
        ("appo/cartpole", [20, 30], {"mean_value": 300.0}, "allow 100: lower algorithm.learning"),
        ("appo/cartpole", [20, 9], {"entropy": 1e-4}, "vanished .* raise algorithm.entropy_cost"),
        ("appo/pendulum", [20, 20], {"entropy": -3.0}, "entropy has vanished"),
        ("apex/cartpole", [20, 20], {"episodes": 100, "env_steps": 99_000}, "no episode has ended"),
    ],
)
def test_trouble_is_named_with_a_remedy(config, means, last, expected):
    found = warnings_after(config, means, **last)
    assert any(re.search(expected, warning) for warning in found), found


@pytest.mark.parametrize(
    ("config", "means", "last"),
    [
        ("apex/cartpole", [20] * 500, {}),
        ("apex/cartpole", [20, 400, 300], {"mean_q": 110.0}),
        ("apex/cartpole", [20, 400, 100], {"curriculum": {"level": 2}}),
        ("appo/cartpole", [20, 500], {"entropy": 1e-4}),
        ("sac/pendulum", [20, 20], {"entropy": -3.0, "temperature": 2.0, "mean_q": 600.0}),
    ],
)
def test_noise_a_solved_task_and_a_harder_stage_are_no_trouble(config, means, last):
    assert warnings_after(config, means, **last) == []


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"id": "MountainCar-v0"}, "every episode has returned -200.*repeat_random_actions"),
        ({"id": "examples.lock:Lock"}, "no reward has been seen in 6,.* steps: set algorithm"),
        (
            {"id": "MountainCar-v0", "kwargs": {"max_episode_steps": -1}},
            "add the wrapper TimeLimit",
        ),
    ],
)
def test_a_run_says_so_in_its_last_line_and_status_also_after_a_resume(tmp_path, env, expected):
    config = {"env": env, "actors.envs": 4, "evaluation.episodes": 0, "stop.env_steps": 6_000}
    summary = apex_zmq.train(config, tmp_path, {"replay.samples_per_step": 0.5}, serial=True)
    assert re.search(expected, ending(summary))
    with (console := Console(width=400)).capture() as shown:
        console.print(status_view(summary))
    assert re.search(expected, shown.get())
    summary = apex_zmq.train(None, tmp_path, {"stop.env_steps": 6_100}, serial=True, resume=True)
    assert re.search(expected, ending(summary))


def test_a_misspelt_metric_is_named_while_the_run_goes_on(tmp_path, caplog):
    overrides = {"evaluation": {"metric": "info.sucess", "episodes": 1}, "stop.eval_return": None}
    overrides |= {"learner.metrics_seconds": 0.1, "stop.seconds": 100}

    def stop_once_it_is_logged(_):
        return "gave info.sucess, so it can neither" in caplog.text

    summary = apex_zmq.train(
        "apex/cartpole", tmp_path, overrides, serial=True, callback=stop_once_it_is_logged
    )
    assert summary["stop_reason"] == "callback"
    assert "check evaluation.metric" in summary["warnings"][-1]
