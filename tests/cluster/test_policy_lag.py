"""The queue between real processes: who gets new weights, and where every step goes."""

import pytest

import apex_zmq
from tests.processes import read_metrics, read_summary, wait_for

LAG = 12


def expect_steps_to_add_up(summary):
    parts = (summary[key] for key in ("steps_trained", "steps_dropped", "replay_size"))
    assert sum(parts) == summary["env_steps"] == sum(a["env_steps"] for a in summary["actors"])


@pytest.mark.parametrize("algorithm", ["impala", "appo", "a3c"])
def test_eight_actors_with_tiny_chunks_and_a_slow_learner(shell, tmp_path, algorithm):
    lag = 3 if algorithm == "a3c" else LAG  # below the number of actors, so that some must go
    sets = [
        f"algorithm={{unroll_length: 2, max_policy_lag: {lag}, learning_rate: 1e-5}}",
        "actors={count: 8, envs: 1}",
        "network.hidden=[512, 512]",  # an update takes far longer than two steps
        "learner.metrics_seconds=0.2",
        "stop={eval_return: null, seconds: 300}",
        *([] if algorithm == "a3c" else ["learner.batch_size=1"]),
    ]
    train = shell("train", f"{algorithm}/cartpole", "--run-dir=run", *(f"--set={s}" for s in sets))

    def all_have_long_been_there():
        assert train.process.poll() is None, "the run has ended"
        lines = [line for line in read_metrics(tmp_path / "run") if len(line["actors"]) == 8]
        return lines and lines[-1]["updates"] > lines[0]["updates"] + 30 * LAG and lines

    first, *_, last = wait_for(all_have_long_been_there, 280)
    shell("stop", "--run-dir=run").expect(0)
    train.expect(0)
    summary = read_summary(tmp_path / "run")
    expect_steps_to_add_up(summary)
    assert 0 < summary["max_policy_lag"] <= lag
    assert 0 < summary["steps_stale"] <= summary["steps_dropped"]
    for before, after in zip(first["actors"], last["actors"], strict=True):
        assert after["env_steps"] > before["env_steps"]
        assert after["policy_version"] > max(before["policy_version"], first["updates"])
    if algorithm == "a3c":
        assert summary["gradients_dropped"] > 0
        assert min(summary[f"{part}_seconds"] for part in ("compute", "apply", "sync")) > 0


def test_a_lone_a3c_actor_always_has_the_weights_that_include_its_gradient(tmp_path):
    summary = apex_zmq.train("a3c/cartpole", tmp_path, {"actors.count": 1, "stop.updates": 40})
    assert (summary["max_policy_lag"], summary["gradients_dropped"]) == (0, 0)
    expect_steps_to_add_up(summary)


@pytest.mark.parametrize(("algorithm", "uses"), [("impala", 1), ("appo", 3), ("a3c", 1)])
def test_serial_steps_add_up_and_repeats_are_counted(tmp_path, algorithm, uses):
    overrides = {"stop": {"env_steps": 5001, "eval_return": None}, "actors.count": 2}
    if algorithm == "appo":
        overrides["algorithm"] = {"passes": uses, "minibatches": 3}
    summary = apex_zmq.train(f"{algorithm}/cartpole", tmp_path, overrides, serial=True)
    expect_steps_to_add_up(summary)
    assert summary["samples_trained"] == uses * summary["steps_trained"] > 4000 * uses
