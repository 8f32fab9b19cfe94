"""Learning from datasets alone, and going on online from there."""

import json

import numpy as np
import pytest

import apex_zmq
from apex_zmq.config.load import load_config
from tests.algorithms.test_learning import mean_return
from tests.data.recording import demonstrated, maze, recorded
from tests.pipeline import resolve_config
from tests.processes import read_metrics, read_summary


def offline(name, folder, updates, **more):
    algorithm = {"name": name, "normalize_observations": True}
    return {
        "data": {"datasets": [folder]},
        "algorithm": algorithm,
        "stop": {"updates": updates},
    } | more


@pytest.mark.parametrize(("name", "space"), [("cql", "MultiDiscrete"), ("sac_bc", "Box")])
def test_it_finds_the_best_actions_in_random_ones(tmp_path, name, space):
    env = {"id": "tests.toys:Aim-v0", "kwargs": {"space": space}}
    config = offline(name, recorded(tmp_path / "logs", env, episodes=300), 1_200, env=env)
    apex_zmq.train(config, tmp_path / "run", {"evaluation.every_steps": 50_000}, serial=True)
    assert mean_return(tmp_path / "run", 20) > -0.5  # random actions cost 1.5 or more


@pytest.mark.parametrize(
    ("name", "online", "discrete"),
    [("bc", "ppo", False), ("cql", "apex", True), ("sac_bc", "adaptive_sac", False)],
)
def test_it_learns_a_maze_with_no_environment_and_goes_on_online(tmp_path, name, online, discrete):
    folder = demonstrated(tmp_path / "logs", 2, discrete)
    apex_zmq.train(offline(name, folder, 2_500), tmp_path / "offline", serial=True)
    first, *_, last = read_metrics(tmp_path / "offline")
    assert last["held_out_loss"] != first["held_out_loss"]
    assert (last["eval_return"], last["warnings"]) == (None, [])

    algorithm = {"name": online, "normalize_observations": True}
    algorithm |= {"normalize_returns": True} if online == "ppo" else {}
    config = {"env": maze(2, discrete), "algorithm": algorithm, "stop": {"env_steps": 10_000}}
    config["evaluation"] = {"episodes": 10, "cpu_share": 1, "every_steps": 1_000}
    apex_zmq.train(config, tmp_path / "online", serial=True, init_from=tmp_path / "offline")
    lines = (tmp_path / "online/evaluations.jsonl").read_text().splitlines()
    assert min(json.loads(line)["mean"] for line in lines) > -75


def test_the_held_out_loss_shows_overfitting(tmp_path):
    config = offline("bc", recorded(tmp_path / "logs", {"id": "CartPole-v1"}, episodes=3), 1_000)
    summary = apex_zmq.train(config, tmp_path / "run", serial=True)
    assert summary["held_out_loss"] > np.log(2) > summary["loss"]


def mixed_expert(observation):
    return {"choices": np.array([1, 2]), "floats": np.float32([0.5, -0.25])}


@pytest.mark.parametrize("recurrent", [False, True])
def test_cloning_takes_nested_actions_of_both_kinds(tmp_path, recurrent):
    env = {"id": "tests.algorithms.losses.episodes:Blank", "kwargs": {"actions": "mixed"}}
    env["wrappers"] = [{"id": "TimeLimit", "kwargs": {"max_episode_steps": 5}}]
    folder = recorded(tmp_path / "logs", env, f"{__name__}:mixed_expert")
    network = {"recurrent": recurrent, "hidden": [8]} | ({"lstm_size": 8} if recurrent else {})
    config = offline("bc", folder, 300, network=network)
    apex_zmq.train(
        config,
        tmp_path / "run",
        {"algorithm": {"learning_rate": 0.01, "unroll_length": 4}},
        serial=True,
    )
    action = apex_zmq.load_policy(tmp_path / "run").act(np.zeros(2))
    assert action["choices"].tolist() == [1, 2]
    assert action["floats"] == pytest.approx([0.5, -0.25], abs=0.1)


def test_the_programs_need_no_actor_or_replay_and_the_run_resumes(shell, redis, tmp_path):
    recorded(tmp_path / "logs", {"id": "CartPole-v1"})
    shell("init", "--data=logs", "--set=env.id=CartPole-v1", "--set=stop.updates=200").expect(0)
    assert load_config(tmp_path / "config.yaml").algorithm.name == "cql"
    shell("train", "config.yaml", "--run-dir=run").expect(0)
    assert {path.stem for path in tmp_path.glob("run/logs/*")} <= {"learner", "evaluator", "redis"}
    assert read_summary(tmp_path / "run")["eval_return"] > 0
    more = ["--run-dir=run", "--resume", "--set=stop.updates=300", f"--redis={redis.url}"]
    shell("learner", *more).expect(0)
    summary = read_summary(tmp_path / "run")
    assert (summary["updates"], summary["env_steps"]) == (300, 300 * 128)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"env": {"id": "CartPole-v1"}, "algorithm": {"name": "bc"}}, "data.datasets: missing"),
        ({"data": {"datasets": ["logs"]}}, "env.id: missing; apex needs an environment"),
        (offline("bc", "logs", 1, evaluation={"episodes": 3}), "no environment to play"),
    ],
)
def test_a_run_that_lacks_data_or_an_environment_is_refused(config, said):
    with pytest.raises(apex_zmq.ConfigError, match=said):
        resolve_config(config)
