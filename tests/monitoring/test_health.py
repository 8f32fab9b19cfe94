"""A run says when its numbers show that learning has gone wrong, and is quiet otherwise."""

import re

import numpy as np
import pytest
from rich.console import Console

import apex_zmq
from apex_zmq.display.text import ending, status_view
from apex_zmq.monitoring.actors import ActorStats
from apex_zmq.monitoring.health import Health
from tests.pipeline import make_actor, resolve_config, simulator

NO_TARGET = {"stop.eval_return": None}
NO_END = {"episodes": 100, "env_steps": 99_000}
BLIND = ["observation", "observation within an episode"]


def evidence(random_play=None, deviation=10.0, **more):
    first = {"first_episodes": 50 * (random_play is not None), "first_return": random_play}
    return {**first, "first_deviation": deviation, "returns_differ": True, "unchanged": [], **more}


def warnings_after(config, means, overrides=NO_TARGET, health=None, spread=10, seen=None, **last):
    """Each line of the metrics has 100 new episodes. The last one also has these fields."""
    resolved, rng = resolve_config(config, overrides), np.random.default_rng(0)
    health, found = Health(resolved.config, resolved.spaces.action.floats, **health or {}), []
    for line, mean in enumerate(means, 1):
        returns = rng.normal(mean, spread, 100)
        report = {"env_steps": 10_000 * line, "episodes": 100 * line, "actors": [{}]}
        report |= {"episode_return": returns.mean(), "curriculum": {}, "entropy": 0.69}
        report["evidence"] = seen or evidence()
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
        ("apex/cartpole", [20, 20], NO_END, "no episode has ended"),
        ("apex/cartpole", [400, 100], {"seen": evidence(22)}, "collapsed from"),
        ("apex/cartpole", [19] * 5, {"seen": evidence(22)}, "no better than random play's, 22 ±"),
        ("sac/pendulum", [-99] * 5, {"seen": evidence(-99)}, "after 50,000 steps the return, -"),
        ("apex/cartpole", [40], {"seen": evidence(22, unchanged=BLIND)}, "observation never chan"),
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
        ("apex/cartpole", [40] * 9, {"seen": evidence(22)}),
        ("apex/cartpole", [22] * 4, {"seen": evidence(22)}),  # it is too early to say
        ("apex/cartpole", [22] * 5, {"seen": evidence(22), "eval_return": 200, "eval_score": 200}),
        ("apex/cartpole", [40], {"seen": evidence(22, unchanged=BLIND[:1])}),  # a bandit
        # It was solved before the first line.
        ("appo/cartpole", [1] * 9, {"seen": evidence(0.5, 0.5), "spread": 0, "entropy": 1e-4}),
        # Each step costs, and the short episodes end first.
        ("sac/pendulum", [-15, -10, -90, -300], {"seen": evidence(-60, 110)}),
        ("sac/pendulum", [-15, -10, -90, -300], {}),
        ("apex/cartpole", [20] * 2, {**NO_END, "health": {"time_limit": 27_000}}),
        ("apex/cartpole", [20] * 2, {**NO_END, "health": {"seats": 1000}}),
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


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ("apex/cartpole", "algorithm.repeat_random_actions"),
        ("sac/pendulum", "algorithm.pink_noise"),
        ("apex/cartpole", "algorithm.normalize_observations"),
    ],
)
@pytest.mark.parametrize("is_set", [False, True])
def test_a_remedy_is_a_change(config, key, is_set):
    last = {"seen": evidence(returns_differ=False), "spread": 0, "mean_q": 1e6}
    found = warnings_after(config, [1], NO_TARGET | {key: is_set}, **last)
    assert (len(found), key in "".join(found)) == (2, not is_set)


@pytest.mark.parametrize(
    ("wrappers", "expected"),
    [
        ([], []),
        (["tests.wrappers:Blindfold"], BLIND),
        (["tests.wrappers:Freeze"], BLIND[1:]),
        (["tests.wrappers:DeadSensor"], ["observation part sonar"]),
    ],
)
def test_actors_report_what_never_changes_and_the_returns_of_random_play(wrappers, expected):
    overrides = {"env": {"wrappers": wrappers, "kwargs": {"max_episode_steps": 4}}}
    actor, stats = (
        make_actor(resolve_config("apex/cartpole", overrides), 4, version=0),
        ActorStats(),
    )
    for step in range(30):
        actor.version = step // 6  # two episodes of each environment begin before an update
        actor.step()
    stats.record(actor.progress(), 0)
    assert stats.fields()["evidence"] == {
        **evidence(4, 0, returns_differ=False, unchanged=expected),
        "first_episodes": 8,
    }


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (simulator("Guess"), []),
        (
            {"env": {"id": "CartPole-v1", "wrappers": ["tests.wrappers:Blindfold"]}},
            ["the observation never changes", "is no better than random play's"],
        ),
    ],
)
def test_a_solved_task_has_no_warning_and_a_blind_policy_has_two(
    monkeypatch, tmp_path, config, expected
):
    monkeypatch.setattr("apex_zmq.monitoring.health._LEARNING_STEPS", 5_000)
    overrides = {"algorithm": {"name": "apex", "epsilon": 0, "epsilon_decay_steps": 1_000}}
    overrides |= {"replay": {"samples_per_step": 1, "warmup_steps": 1_000}, "network.hidden": [16]}
    overrides |= {"stop.env_steps": 6_000, "learner.metrics_seconds": 1e6, "actors.envs": 16}
    overrides |= {"algorithm.learning_rate": 0.01}
    found = apex_zmq.train(config, tmp_path, overrides, serial=True)["warnings"]
    assert len(found) == len(expected), found
    assert all(part in warning for part, warning in zip(expected, found, strict=True))


def test_a_run_from_trained_weights_is_not_taken_for_random_play(monkeypatch, tmp_path):
    for name in ("_LEAST_STEPS", "_LEARNING_STEPS"):
        monkeypatch.setattr(f"apex_zmq.monitoring.health.{name}", 500)
    overrides = {"algorithm": {"name": "impala", "learning_rate": 1e-9}, "stop.env_steps": 2_000}
    config = simulator("Guess") | overrides | {"evaluation.episodes": 0}
    (warning,) = apex_zmq.train(config, tmp_path / "a", serial=True)["warnings"]
    assert "no better than random play's" in warning
    later = apex_zmq.train(config, tmp_path / "b", serial=True, init_from=tmp_path / "a")
    assert later["warnings"] == []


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
