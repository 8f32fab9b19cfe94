"""Every setting of a sweep is checked before its first trial."""

import json

import pytest
from click.testing import CliRunner

from apex_zmq import ConfigError
from apex_zmq.cli import experiments
from apex_zmq.sweep.definition import read_definition
from apex_zmq.sweep.folder import SweepFolder, Trial
from apex_zmq.sweep.plan import make_plan
from apex_zmq.sweep.results import find_best
from apex_zmq.sweep.space import Range, read_grid, read_search


def plan_of(space, searched=0, **more):
    options = {"seeds": 2, "metric": None, "serial": True, **more}
    return make_plan("apex/cartpole", {}, space, searched=searched, **options)


@pytest.mark.parametrize(
    ("arguments", "space", "message"),
    [
        (["--grid=algorithm.gama=[0.9]"], "", "did you mean gamma"),
        (["--grid=algorithm.gamma=[0.9, 7]"], "", r"with algorithm\.gamma=7: "),
        (["--grid=algorithm.gamma=0.9"], "", r"expected KEY=\[VALUE"),
        (["--grid=algorithm.gamma=[0.9, 0.9]"], "", "each of them once"),
        (["--grid=seed=[1, 2]"], "", "use --seeds"),
        (["--grid=env.kwargs.size=[1]"], "", "size"),
        (["--set=stop.env_steps=null"], "", "could run for ever"),
        (["--metric=info.success"], "", "add success to env.info_metrics"),
        (["--metric=retrun"], "", "--metric: expected"),
        (["--trials=3"], "", "--trials is for --search"),
        (["--search=missing.yaml"], "", "No such file"),
        (["--search=space.yaml"], "algorithm.gamma: {low: 0.5, high: 2}", "gamma=2"),
        (["--search=space.yaml"], "algorithm.gamma: {low: 0, high: 1, log: true}", "above 0"),
        (["--search=space.yaml"], "algorithm.gamma: {low: 0.5, hihg: 1}", "did you mean"),
        (["--search=space.yaml"], "algorithm.gamma: 0.9", "expected a list of choices"),
        (["--redis=hub:6379"], "", "expected a URL"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    tmp_path, monkeypatch, arguments, space, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.yaml").write_text(space)
    arguments = ["apex/cartpole", "--output=out", *arguments]
    with pytest.raises(ConfigError, match=message):
        CliRunner().invoke(experiments.sweep, arguments, catch_exceptions=False)
    assert not (tmp_path / "out").exists()


def test_a_range_takes_the_type_of_its_key_however_the_file_is_saved(tmp_path):
    text = "algorithm:\r\n  gamma: {low: 0, high: 1}\r\nreplay.capacity: {low: 1e4, high: 1e5}\r\n"
    (tmp_path / "space.yaml").write_bytes(text.encode("utf-8-sig"))
    space = plan_of(read_search(tmp_path / "space.yaml"), searched=5).space
    assert {key: type(each.low) for key, each in space.items()} == {
        "algorithm.gamma": float,
        "replay.capacity": int,
    }


def test_a_folder_keeps_to_its_own_sweep(tmp_path):
    folder, plan = SweepFolder(tmp_path), plan_of(read_grid(["actors.envs=[2, 4]"]))
    (tmp_path / "best.yaml").write_text("mine")
    with pytest.raises(ConfigError, match=r"holds best\.yaml and no sweep"):
        folder.read_trials(plan.definition)
    folder.write_trials(plan.definition, [])
    assert folder.read_trials(plan.definition) == []
    with pytest.raises(ConfigError, match="holds another sweep, whose grid is"):
        folder.read_trials(plan_of(read_grid(["actors.envs=[2, 8]"])).definition)


@pytest.mark.parametrize(("metric", "envs"), [("return", 2), ("env_steps", 4)])
def test_the_best_settings_are_the_best_over_all_their_seeds(metric, envs):
    plan = plan_of(read_grid(["actors.envs=[2, 4, 8]"]), metric=metric)
    trials = [
        Trial(
            number=number,
            state="failed" if score is None else "complete",
            settings=plan.settings_of(number, {}),
            seeds=plan.seeds_of(number),
            score=score,
        )
        for number, score in enumerate([5, 9, 99, 5, 0, None])
    ]
    assert find_best(plan, trials).settings == {"actors.envs": envs}


CAMERA = {
    "env": {"id": "tests.sweep.remote:Camera", "frame_stack": 2},
    "network": {"torso": "nature", "convolutions": [[2, 3, 1]], "hidden": [4]},
    "actors": {"envs": 1, "parallel": False},
    "stop": {"env_steps": 1000},
}


def test_a_stored_grid_over_keys_of_an_earlier_release_goes_on(tmp_path):
    old = CAMERA | {"network": CAMERA["network"] | {"cosines": 4}}
    old["learner"] = {"publish_seconds": 1.0}
    space = read_grid(["network.motion_gain=[2, 3]", "actors.poll_seconds=[1, 2]"])
    definition = {"config": old, "grid": [*space.items()], "metric": "return"}
    folder = SweepFolder(tmp_path)
    folder.record.write_text(json.dumps({"version": 1, "definition": definition, "trials": []}))
    options = {"searched": 0, "seeds": 1, "metric": None, "serial": True}
    renamed = CAMERA | {"network": CAMERA["network"] | {"torso_kwargs": {"cosines": 4}}}
    for config in (old, renamed):
        plan = make_plan(config, {}, space, saved=folder.read().definition, **options)
        assert folder.read_trials(plan.definition) == []
        assert [plan.configs.of(cell).network.torso_kwargs for cell in plan.cells] == [
            {"cosines": 4, "motion_gain": gain, "zero_byte": 87} for gain in (2, 2, 3, 3)
        ]


def test_a_range_under_a_key_of_an_earlier_release_keeps_its_type():
    space = dict.fromkeys(["network.cosines", "network.motion_gain"], Range(low=2, high=4))
    plan = make_plan(CAMERA, {}, space, searched=3, seeds=1, metric=None, serial=True)
    assert [type(values.low) for values in plan.space.values()] == [int, float]


def test_a_stored_self_play_sweep_is_still_scored_by_games_won():
    config = {"env": {"id": "tests.games:Nim"}, "self_play": {"enabled": True}}
    saved = {"config": config, "grid": [], "metric": "return"}
    assert read_definition(saved)["metric"] == "info.win_margin"
