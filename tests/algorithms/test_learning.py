"""Every algorithm learns, in serial runs, which repeat exactly."""

import pytest

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from tests.pipeline import is_discrete, quick_config, toy


def able(condition):
    return [name for name, kind in ALGORITHMS.items() if condition(kind)]


def mean_return(run_dir, episodes):
    """Through the public interface, as a user's program plays."""
    policy, env, total = apex_zmq.load_policy(run_dir), apex_zmq.make_env(run_dir), 0
    for seed in range(episodes):
        policy.reset()
        observation, reward, ended = env.reset(seed=seed)[0], 0, False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(
                policy.act(observation, reward)
            )
            total, ended = total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_cartpole_or_pendulum(tmp_path, algorithm):
    overrides = {"stop.eval_return": 195 if is_discrete(algorithm) else -400}
    overrides["stop.env_steps"] = 300_000
    summary = apex_zmq.train(quick_config(algorithm), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == "eval_return"


@pytest.mark.parametrize("form", ["discrete", "float64", "HW", "HWC", "CHW", "float HWC"])
def test_every_form_of_observation_trains_as_it_is(tmp_path, form):
    overrides = {
        "stop": {"eval_return": 1, "env_steps": 20_000},
        "evaluation": {"every_steps": 200, "episodes": 50},
        "replay.warmup_steps": 200,
        "learner.batch_size": 32,
    }
    summary = apex_zmq.train(toy("Match", form=form), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == "eval_return"
    assert mean_return(tmp_path, 10) == 1


@pytest.mark.parametrize("algorithm", able(lambda kind: kind.can_recur))
@pytest.mark.parametrize("recurrent", [True, False])
def test_only_a_recurrent_network_learns_what_needs_memory(tmp_path, algorithm, recurrent):
    overrides = {
        "algorithm": {"name": algorithm, "learning_rate": 3e-3},
        "network": {"hidden": [32], "recurrent": recurrent},
        "evaluation.episodes": 64,
        "stop": {"eval_return": 1, "env_steps": 40_000 if recurrent else 15_000},
    }
    if ALGORITHMS[algorithm].flow != "prioritized":
        overrides["algorithm"]["unroll_length"] = 6
    elif recurrent:
        overrides["algorithm"] |= {"burn_in": 2, "sequence_length": 6}
    summary = apex_zmq.train(toy("Recall"), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == ("eval_return" if recurrent else "env_steps")
    assert (mean_return(tmp_path, 40) == 1) == recurrent


@pytest.mark.parametrize("algorithm", able(lambda kind: "MultiDiscrete" in kind.action_kinds))
@pytest.mark.parametrize("space", ["Box", "MultiDiscrete"])
def test_it_learns_actions_of_several_parts(tmp_path, algorithm, space):
    settings = {"normalize_observations": True, "normalize_returns": True, "unroll_length": 8}
    overrides = {
        "algorithm": {"name": algorithm, "learning_rate": 2e-3, **settings},
        "network.hidden": [32],
        "stop": {"eval_return": -0.1, "env_steps": 60_000},
    }
    summary = apex_zmq.train(toy("Aim", space=space), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == "eval_return"
    assert mean_return(tmp_path, 20) > -0.2


def test_dpg_learns_actions_of_several_parts(tmp_path):
    overrides = {
        "algorithm": {"name": "dpg", "learning_rate": 2e-3},
        "network.hidden": [64, 64],
        "stop": {"eval_return": -0.15, "env_steps": 60_000},
    }
    config = toy("Aim", space="Box", cues=[-1, 1])
    assert apex_zmq.train(config, tmp_path, overrides, serial=True)["stop_reason"] == "eval_return"
    assert mean_return(tmp_path, 20) > -0.3
