"""PPO through the three programs, and many batches for each request."""

import pytest

import apex_zmq
from tests.processes import ENDLESS, latest, most_lead, read_summary, wait_for, wait_to_train


def test_ppo_trains_on_one_version_while_actors_die_and_join(role, redis, tmp_path):
    sets = ["learner={batch_size: 8, metrics_seconds: 0.2}", "actors.envs=4", "algorithm.passes=2"]
    sets, run_dir = [f"--set={each}" for each in sets], tmp_path / "run"
    learner = role("learner", "ppo/cartpole", "--run-dir=run", *sets, *ENDLESS)
    replay, actors = role("replay"), [role("actor"), role("actor")]
    wait_for(lambda: sum(a["env_steps"] > 0 for a in latest(run_dir).get("actors", [])) == 2)
    actors.pop().kill()
    wait_to_train(run_dir)
    actors.append(role("actor"))
    wait_for(lambda: any(a["name"] == "actor-2" for a in latest(run_dir)["actors"]))
    wait_to_train(run_dir)
    role("stop").expect(0)
    for command in (learner, replay, *actors):
        command.expect(0)
    assert read_summary(run_dir)["max_policy_lag"] == 3  # that of a batch's own last update


@pytest.mark.parametrize("config", ["apex/cartpole", "impala/cartpole"])
def test_many_batches_for_each_request_keep_the_rate_and_the_lag(tmp_path, config):
    overrides = {"evaluation.episodes": 0, "stop.updates": 600}
    overrides |= {"algorithm.max_policy_lag": 40} if config.startswith("impala") else {}
    summary = apex_zmq.train(config, tmp_path, overrides | {"stop.eval_return": None})
    if config.startswith("impala"):
        assert 1 <= summary["max_policy_lag"] <= 40
    else:
        lead = summary["env_steps"] - 2_500 - summary["samples_trained"] / 8
        assert summary["batches_per_request"] > 1
        assert -128 / 8 <= lead <= most_lead(summary["batches_per_request"], 128 / 8)
