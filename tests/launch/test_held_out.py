"""The user chooses what evaluation plays and scores, and which checkpoint is played."""

import json
import shutil

import pytest
from click.testing import CliRunner

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.cli import results
from tests.levels import level

HELD_OUT = {
    "env.wrappers": ["tests.toys:Doubled"],
    "evaluation.env": {"kwargs": {"level": 5}, "wrappers": []},
    "checkpoint.keep_every_steps": 500,
    "stop.env_steps": 1500,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    apex_zmq.train(level(), folder, HELD_OUT, serial=True)
    return folder


def evaluate(*arguments):
    arguments = [*map(str, arguments), "--json"]
    return json.loads(
        CliRunner().invoke(results.evaluate, arguments, catch_exceptions=False).stdout
    )


def test_evaluation_plays_its_own_conditions_without_the_training_wrappers(run):
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["episode_return"], summary["eval_return"]) == (2, 5)
    assert evaluate(run)["mean"] == 5


def test_set_goes_over_the_held_out_conditions(run):
    found = evaluate(
        run, "--set=env.kwargs={level: 8, length: 6}", "--set=env.info_metrics=[level]"
    )
    assert (found["mean"], found["lengths"], found["info"]) == (8, [6, 6], {"level": 8})


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--set=env.kwargs.width=2", "the spaces become"),
        ("--set=env.kwargs.levle=2", "levle"),
        ("--set=network.hidden=[4]", r"network\.hidden: cannot be changed"),
        ("--set=algorithm.gama=1", r"algorithm\.gama: cannot be changed"),
        ("--checkpoint=700", "kept no checkpoint at 700 steps; it has 500, 1000, 1500"),
        ("--checkpoint=bets", "expected best, last, previous or a number of steps"),
    ],
)
def test_what_cannot_be_evaluated_is_named(run, argument, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        evaluate(run, argument)


def test_kept_checkpoints_serve_wherever_the_best_does(run, tmp_path):
    early, late = (evaluate(run, "--checkpoint", steps) for steps in ("500", "1e3"))
    assert (early["checkpoint"], late["checkpoint"]) == ("step-500", "step-1000")
    assert 0 < early["updates"] < late["updates"]
    assert apex_zmq.load_policy(run, 500).value([0]) != apex_zmq.load_policy(run, 1500).value([0])
    file = run / "checkpoints/step-1000.safetensors"
    apex_zmq.train(level(), tmp_path, {"stop.updates": 1}, serial=True, init_from=file)
    parent = json.loads((tmp_path / "provenance.json").read_text())["parent"]
    assert (parent["checkpoint"], parent["updates"]) == ("step-1000", late["updates"])


def test_a_checkpoint_file_has_its_environment_imported_only_with_consent(run, tmp_path):
    file = shutil.copy(run / "checkpoints/best.safetensors", tmp_path / "policy.safetensors")
    for use in (evaluate, apex_zmq.make_env):
        with pytest.raises(apex_zmq.ConfigError, match=r"--allow-import tests\.levels"):
            use(file)
    assert evaluate(file, "--allow-import=tests.levels")["mean"] == 5
    assert (
        apex_zmq.make_env(file, evaluation=True, allow_import=["tests.levels"]).unwrapped.level == 5
    )


def test_make_env_takes_overrides_and_a_render_mode(run):
    env = apex_zmq.make_env(run, {"env.kwargs": {"level": 3, "length": 1}}, render_mode="rgb_array")
    env.reset()
    assert env.step(0)[1] == 6
    assert env.render().max() == 3


def test_other_held_out_conditions_start_the_best_anew_and_the_history_goes_on(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    before = (copy / "checkpoints/step-1500.safetensors").read_bytes()
    change = {"evaluation.env.kwargs.level": 4, "stop.env_steps": 2000}
    assert apex_zmq.train(None, copy, change, serial=True, resume=True)["best_eval_return"] == 4
    assert len([*copy.glob("checkpoints/earlier-best-*")]) == 1
    assert (copy / "checkpoints/step-1500.safetensors").read_bytes() == before
    assert load_checkpoint(copy, 2000).counters["env_steps"] >= 2000


def test_held_out_conditions_with_other_spaces_are_refused(tmp_path):
    with pytest.raises(apex_zmq.ConfigError, match=r"evaluation\.env: the spaces become"):
        apex_zmq.train(level(), tmp_path, {"evaluation.env.kwargs.width": 2}, serial=True)


@pytest.mark.parametrize(("target", "reason"), [(3, "eval_score"), (2, "env_steps")])
def test_an_episode_length_can_be_the_target(tmp_path, target, reason):
    overrides = {
        "evaluation": {"metric": "length", "minimize": True, "confirm_episodes": 3},
        "stop": {"eval_score": target, "env_steps": 600},
    }
    summary = apex_zmq.train(level(), tmp_path, overrides, serial=True)
    assert (summary["stop_reason"], summary["eval_score"]) == (reason, 3)
    first = json.loads((tmp_path / "evaluations.jsonl").read_text().splitlines()[0])
    assert len(first["lengths"]) == (5 if reason == "eval_score" else 2)


def test_an_info_metric_chooses_the_best_where_the_return_would_choose_another(tmp_path):
    def train(run_dir, **more):
        overrides = {"env.id": "tests.levels:Tradeoff", "algorithm.learning_rate": 0.01}
        overrides |= {"evaluation": {"metric": "info.safe", "every_steps": 1}, "stop.updates": 60}
        return apex_zmq.train(level(), run_dir, overrides | more, serial=True)

    # Each seed learns to take the pay. Some begin with the safe action.
    summaries = (train(tmp_path / str(seed), seed=seed) for seed in range(10))
    summary = next(summary for summary in summaries if summary["best_eval_score"] == 1)
    assert (summary["best_eval_return"], summary["eval_return"], summary["eval_score"]) == (0, 1, 0)
