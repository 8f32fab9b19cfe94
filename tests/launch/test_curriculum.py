"""A curriculum reaches every environment of every actor, and never the evaluation."""

import numpy as np
import pytest

import apex_zmq
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.experience.rows import FINAL, FIRST
from tests.levels import level
from tests.pipeline import make_actor, resolve_config
from tests.processes import latest, wait_for


def stages(*pairs):
    return {"stages": [{"env_steps": steps, "kwargs": kwargs} for steps, kwargs in pairs]}


@pytest.mark.parametrize("actors", [{}, {"parallel": True}])
def test_an_environment_finishes_its_episode_before_it_changes(monkeypatch, actors):
    monkeypatch.setattr("apex_zmq.envs.stepping.environments.memory_bytes", lambda: 1)  # one worker
    envs = resolve_config(level(), {"actors": actors}).environments(4, synchronous=True)
    try:
        step, paid = envs.reset(0), []
        envs.change({"level": 5})
        for _ in range(7):
            step = envs.step(step.envs, np.zeros(4, np.int64))
            paid += step.reward[(step.flags & FINAL) != 0].tolist()
    finally:
        envs.close()
    assert paid == [1] * 4 + [5] * 4


def test_a_batched_simulator_cuts_its_episodes_and_scores_none_of_them():
    actor, rows = make_actor(resolve_config("apex/cartpole"), envs=3), []
    actor.callbacks.append(rows.append)
    actor.step()
    actor.envs.change({"sutton_barto_reward": True})
    actor.step()
    assert (rows[-1].flags == FIRST).all()
    assert (actor.progress().episodes, actor.progress().env_faults) == (0, 0)
    while actor.progress().episodes < 5:
        actor.step()
    assert set(actor.progress().returns) == {-1}


def test_a_serial_run_follows_the_stages_across_a_resume(tmp_path):
    curriculum = stages((0, {"level": 2, "length": 2}), (1000, {"level": 3}), (3000, {"level": 4}))
    config = {**level(level=9), "curriculum": curriculum, "stop": {"env_steps": 800}}
    summaries = [apex_zmq.train(config, tmp_path, serial=True)]
    for steps in (2500, 4000):
        overrides = {"stop.env_steps": steps}
        summaries.append(apex_zmq.train(None, tmp_path, overrides, serial=True, resume=True))
    assert [summary["episode_return"] for summary in summaries] == [2, 3, 4]
    assert summaries[-1]["curriculum"] == {"level": 4, "length": 2}
    assert {summary["eval_return"] for summary in summaries} == {9}


def test_it_reaches_actors_that_join_later_and_have_their_own_config(shell, redis, tmp_path):
    config = {**level(), "curriculum": stages((0, {"level": 2}), (1500, {"level": 7}))}
    config |= {"learner": {"metrics_seconds": 0.1}, "stop": {"seconds": 200}}
    (tmp_path / "config.yaml").write_bytes(write_yaml(config))
    where = ("--redis", redis.url)

    def returns():
        return [actor["episode_return"] for actor in latest(tmp_path / "run").get("actors", [])]

    shell("learner", "config.yaml", "--run-dir=run", *where)
    shell("replay", *where)
    first = shell("actor", "--allow-import=tests.levels", *where)
    wait_for(lambda: returns() == [7])
    first.kill()
    shell("actor", "config.yaml", *where)
    assert wait_for(lambda: [value for value in returns()[1:] if value]) == [7]


@pytest.mark.parametrize(
    ("curriculum", "message"),
    [
        (stages((0, {}), (9, {"levle": 1})), r"curriculum\.stages\.1: .*levle"),
        (stages((5, {"width": 2})), r"curriculum\.stages\.0: the spaces become"),
        (stages((5, {}), (5, {})), "env_steps must rise, and 5 follows 5"),
    ],
)
def test_a_wrong_stage_is_refused_before_anything_is_written(tmp_path, curriculum, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        apex_zmq.train({**level(), "curriculum": curriculum}, tmp_path / "run", serial=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("serial", [True, False])
def test_a_callback_changes_the_environments_and_a_resume_keeps_its_choice(tmp_path, serial):
    def promote(report):
        return {1: {"level": np.int64(2)}, 2: {"level": 3}, 3: True}.get(report["episode_return"])

    overrides = {"learner.metrics_seconds": 0.05, "stop.seconds": 200}
    first = apex_zmq.train(level(), tmp_path, overrides, serial=serial, callback=promote)
    assert (first["stop_reason"], first["curriculum"]) == ("callback", {"level": 3})
    overrides = {"stop.env_steps": first["env_steps"] + 600}
    assert (
        apex_zmq.train(None, tmp_path, overrides, serial=True, resume=True)["episode_return"] == 3
    )


def test_a_callbacks_wrong_choice_saves_the_run_and_is_not_kept(tmp_path):
    with pytest.raises(apex_zmq.ConfigError, match="callback: the spaces become"):
        apex_zmq.train(level(), tmp_path, serial=True, callback=lambda _: {"width": 2})
    assert (tmp_path / "checkpoints/last.safetensors").exists()
    assert not (tmp_path / "curriculum.json").exists()
