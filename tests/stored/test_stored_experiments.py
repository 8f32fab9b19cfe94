"""A sweep and a self-play run that a release wrote. The folders here are never regenerated.

    v2-sweep      a grid of four levels with a target, which Ctrl-C stopped during the last trial
    v2-self-play  IMPALA on Nim, with a pool of three

The numbers in these tests are what that release made of them.
"""

import json
import shutil
from pathlib import Path

import pytest

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.config.load import load_config
from apex_zmq.config.yaml_text import read_yaml
from apex_zmq.self_play.pool import read_members
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.sweep.definition import expect_same_sweep, read_definition
from tests.launch.test_held_out import evaluate
from tests.report.test_report import data

HERE = Path(__file__).parent


def test_the_sweep_is_reported_as_it_was():
    found = data(HERE / "v2-sweep")
    assert found["metric"] == "return"
    assert [(group["label"], group["scores"]) for group in found["groups"]] == [
        (f"env.kwargs.level={level}", [level]) for level in (9, 7, 5)
    ]
    assert "1 of 4 runs are left out: 1 interrupted." in found["notes"]


def test_the_sweep_goes_on_with_its_own_metric_and_defaults(shell, tmp_path):
    folder = shutil.copytree(HERE / "v2-sweep", tmp_path / "sweep")
    config = json.loads((folder / "sweep.json").read_text())["definition"]["config"]
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "gate").write_text("0")
    grid = "--grid=env.kwargs.level=[7, 9, 5, 2]"
    found = shell("sweep", "config.yaml", "--output=sweep", grid, "--serial", "--json").json()
    assert (found["metric"], [trial["score"] for trial in found["trials"]]) == (
        "return",
        [7, 9, 5, 2],
    )
    assert found["best"] == {"settings": {"env.kwargs.level": 9}, "score": 9, "trials": [1]}
    assert [path.name for path in folder.glob("best*")] == ["best.yaml"]
    assert load_config(folder / "best.yaml").env.kwargs == {"level": 9}
    resumed = json.loads((folder / "trial-003-seed-0/provenance.json").read_text())
    assert len(resumed["resumes"]) == 1
    # That release kept no replay at Ctrl-C.
    assert [len(trial["losses"]) for trial in found["trials"]] == [0, 0, 0, 1]
    assert "of the replay's" in found["trials"][3]["losses"][0]
    assert "1 trials lost their replay" in " ".join(data(folder)["notes"])


def test_a_sweep_goes_on_when_its_config_now_spells_out_a_default_of_its_release():
    config = {"env": {"id": "ALE/Pong-v5"}, "network": {"motion_gain": 3}}
    saved = read_definition({"config": config, "metric": "length", "grid": []})

    def now(**options):
        network = {"torso_kwargs": {"motion_gain": 3, **options}}
        return {**saved, "config": {**config, "network": network}}

    expect_same_sweep(saved, now(zero_byte=87), "sweep", "--output")
    with pytest.raises(apex_zmq.ConfigError, match=r"network\.torso_kwargs\.cosines is not set"):
        expect_same_sweep(saved, now(cosines=8), "sweep", "--output")


def test_the_self_play_run_opens_whole_and_plays_as_it_did():
    run = HERE / "v2-self-play"
    members = read_members(RunDirectory(run))
    assert [member.updates for member in members] == [0, 31, 66]
    assert [member.rating for member in members] == pytest.approx([0, 83.574, 181.655], abs=1e-3)
    assert data(run)["groups"][0]["scores"] == [pytest.approx(0.8)]
    found = evaluate(run, "--episodes=8")
    assert (found["updates"], found["returns"], found["lengths"]) == (72, [1] * 8, [3] * 7 + [2])
    assert found["info"]["rating"] == pytest.approx(174.093, abs=1e-3)
    found = evaluate(run, "--episodes=12", f"--opponent={run}/checkpoints/pool/0.safetensors")
    assert found["returns"] == [1, 1, -1, -1] + [1] * 8


def test_the_self_play_run_resumes_with_its_pool_and_its_best(tmp_path):
    run = shutil.copytree(HERE / "v2-self-play", tmp_path / "run")
    summary = apex_zmq.train(None, run, {"stop.env_steps": 10_000}, serial=True, resume=True)
    updates = [member.updates for member in read_members(RunDirectory(run))]
    assert (len(updates), updates[0]) == (3, 0)
    assert updates[-1] > 86
    assert summary["best_eval_score"] == load_checkpoint(run, "best").counters["eval_score"] == 1
    assert not [*run.glob("checkpoints/earlier-best-*")]


def test_its_best_and_its_target_still_go_by_games_won():
    saved = read_yaml((HERE / "v2-self-play/config.yaml").read_bytes(), "")
    config = load_config(saved | {"stop": {"eval_return": 0.9}})
    assert (config.stop.eval_return, config.stop.eval_score) == (None, 0.9)
    assert (config.evaluation.metric, config.evaluation.confirm_episodes) == ("info.win_margin", 0)
