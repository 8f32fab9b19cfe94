"""Every algorithm learns, in serial runs, which repeat exactly."""

import pytest

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from tests.pipeline import toy


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_cartpole(tmp_path, algorithm):
    overrides = {"stop.eval_return": 195, "stop.env_steps": 300_000}
    summary = apex_zmq.train(f"{algorithm}/cartpole", tmp_path, overrides, serial=True)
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
    policy, env = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path)
    for seed in range(10):
        policy.reset()
        assert env.step(policy.act(env.reset(seed=seed)[0]))[1] == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("terminate", "value"), [(False, 2), (True, 1)])
def test_a_time_limit_is_not_learnt_as_an_end(tmp_path, algorithm, terminate, value):
    config = toy("Script", rewards=[1], terminate=terminate, numbered=False)
    overrides = {"algorithm": {"name": algorithm, "gamma": 0.5, "target_every_updates": 20}}
    apex_zmq.train(config, tmp_path, {**overrides, "stop.updates": 400}, serial=True)
    policy = apex_zmq.load_policy(tmp_path, checkpoint="last")
    assert policy.value([1, 1]) == pytest.approx(value, abs=0.1)
