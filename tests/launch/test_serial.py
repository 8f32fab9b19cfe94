import numpy as np
import pytest

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.config.load import shipped_names
from apex_zmq.envs.building.sources import is_game
from apex_zmq.envs.games import turns
from apex_zmq.storage.checkpoint import Checkpoint
from tests.pipeline import quick_config, simulator


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_seed_repeats_exactly(tmp_path, algorithm):
    def run(name, seed):
        overrides = {"seed": seed, "stop.env_steps": 3000, "actors.count": 2}
        overrides |= {"network.hidden": [16], "evaluation.episodes": 3}
        summary = apex_zmq.train(quick_config(algorithm), tmp_path / name, overrides, serial=True)
        saved = Checkpoint.load(tmp_path / name / "checkpoints/last.safetensors")
        keys = ("env_steps", "updates", "episodes", "episode_return", "eval_return")
        return [summary[key] for key in keys], saved.arrays

    first = run("first", 1)
    np.testing.assert_equal(run("again", 1), first)
    assert run("other", 2)[0] != first[0]


@pytest.mark.parametrize("name", shipped_names())
def test_every_shipped_config_runs(tmp_path, name):
    overrides = {
        "stop.updates": 2,
        "evaluation": {"max_steps": 20, "episodes": 1},
        "actors": {"envs": 2, "count": 1},
    }
    flow = ALGORITHMS[name.partition("/")[0]].flow
    if flow != "lockstep":
        overrides["learner.batch_size"] = 4  # the atari configs' batches are sized for a GPU
    if flow == "prioritized":
        overrides["replay.warmup_steps"] = 100
    summary = apex_zmq.train(name, tmp_path, overrides, serial=True)
    assert (summary["stop_reason"], summary["updates"]) == ("updates", 2)
    assert np.isfinite(summary["loss"])
    env = apex_zmq.make_env(tmp_path)
    if is_game(env):
        agent, observation, *_ = next(turns.play(env, name, seed=0))[0]
        actions = env.action_space(agent)
    else:
        observation, actions = env.reset(seed=0)[0], env.action_space
    assert apex_zmq.load_policy(tmp_path).act(observation) in actions


def test_divergence_stops_the_run_and_says_why(tmp_path):
    with pytest.raises(apex_zmq.RunError, match=r"NaN or infinite.*learning_rate"):
        apex_zmq.train("apex/cartpole", tmp_path, {"algorithm.learning_rate": 1e30}, serial=True)
    assert np.isfinite(apex_zmq.load_policy(tmp_path).value(np.zeros(4)))


@pytest.mark.parametrize("parallel", [False, True])
def test_the_global_generators_follow_the_seed_and_the_callers_are_kept(tmp_path, parallel):
    def run(name, seed):
        overrides = {"seed": seed, "actors": {"envs": 2, "parallel": parallel}}
        overrides |= {"stop.env_steps": 400, "evaluation.episodes": 1 - parallel}
        summary = apex_zmq.train(simulator("Dice"), tmp_path / name, overrides, serial=True)
        return summary["episode_return"], summary["eval_return"]

    assert run("first", 1) == run("again", 1)
    if not parallel:
        assert run("other", 2) != run("once more", 1)
        draws = []
        for name in "ab":
            run(name, 1)
            draws.append(np.random.rand())
        assert draws[0] != draws[1]
