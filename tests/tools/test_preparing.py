"""`init` and `check`."""

import re
import sys

import pytest

import apex_zmq
from apex_zmq.cli import commands
from apex_zmq.tools import pitfalls
from apex_zmq.tools.check import check
from apex_zmq.tools.init import write_config
from tests.pipeline import resolve_config, simulator


@pytest.mark.parametrize(
    ("env_id", "kwargs", "algorithm"),
    [
        ("CartPole-v1", {}, "apex"),
        ("Pendulum-v1", {"g": 1e-7}, "sac"),
        ("tests.toys:Panel", {"actions": "MultiDiscrete"}, "appo"),
        ("tests.toys:Trouble", {"kind": 'a: "b" # ü\n'}, "apex"),
    ],
)
def test_init_picks_an_algorithm_and_its_comments_are_the_defaults(
    tmp_path, env_id, kwargs, algorithm
):
    write_config(env_id, {"env.kwargs": kwargs}, path := tmp_path / "config.yaml")
    resolved, text = resolve_config(path), path.read_text()
    assert (resolved.config.algorithm.name, resolved.config.env.kwargs) == (algorithm, kwargs)
    with pytest.raises(apex_zmq.ConfigError, match="File exists"):
        write_config("CartPole-v1", {}, path)
    path.write_text(re.sub(r"(?m)^  # ", "  ", text))
    assert resolve_config(path).config.dotted() == resolved.config.dotted()


@pytest.mark.parametrize("config", ["r2d2/cartpole", "a3c/cartpole", "appo/pendulum", "apex/pong"])
def test_check_makes_an_update(monkeypatch, config):
    monkeypatch.setattr("apex_zmq.tools.check._SECONDS", 0.3)
    findings = dict(check(resolve_config(config)))
    assert re.fullmatch(
        r"[\d.]+ ms for [\d,]+ steps on \S+ \(.+\), loss -?\d\S*", findings["update"]
    )
    if config == "apex/pong":
        assert findings["observation"] == "image [84, 84], as uint8 [84, 84, 1]"
        assert re.match(r"about \d\d MB for 100,000 steps", findings["replay memory"])


@pytest.mark.parametrize(
    ("arguments", "module", "extra"),
    [
        ("plot run", "matplotlib", "plot"),
        ("export run", "onnxscript", "onnx"),
        ("evaluate run --video a.mp4", "av", "video"),
        ("actor --render", "pygame", "video"),
        ("train apex/cartpole --serial --set wandb.project=a", "wandb", "wandb"),
        ("check dpg/halfcheetah", "mujoco", "mujoco"),
        ("check impala/minigrid", "minigrid", "minigrid"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, arguments, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    name, *rest = arguments.split()
    with pytest.raises(apex_zmq.ConfigError, match=re.escape(f"pip install 'apex-zmq[{extra}]'")):
        commands.commands[name].main(rest, obj=0.0, standalone_mode=False)


def test_check_says_which_return_decides_and_shows_the_layout(monkeypatch):
    monkeypatch.setattr("apex_zmq.tools.check._SECONDS", 0.1)
    overrides = {"env.wrappers": ["tests.toys:Doubled"]}
    findings = dict(check(resolve_config(simulator("Guess", shape=[3, 2], prize=0.0), overrides)))
    assert findings["layout"] == "vector (env.layout)"
    assert findings["return"].startswith("0 with the wrappers, which decides best")
    assert "warning" not in findings


def test_check_names_an_observation_that_never_changes_and_random_plays_return(monkeypatch):
    monkeypatch.setattr("apex_zmq.tools.check._SECONDS", 0.3)
    monkeypatch.setattr("apex_zmq.tools.check._LEAST_STEPS", 0)
    overrides = {"env.wrappers": ["tests.wrappers:Blindfold"], "env.kwargs.max_episode_steps": 1}
    findings = dict(check(resolve_config("apex/cartpole", overrides | {"actors.envs": 1})))
    assert findings["warning"].startswith("the observation never changes")
    assert findings["random play"].startswith("returns 1, in")


def test_check_finds_a_simulator_that_can_run_only_once(tmp_path):
    config = simulator("Licensed", file=str(tmp_path / "licence"))
    (warning,) = pitfalls.find(resolve_config(config))
    assert "set actors.envs to 1 and evaluation.episodes to 0" in warning
    assert [
        *pitfalls.find(resolve_config(config, {"actors.envs": 1, "evaluation.episodes": 0}))
    ] == []


def test_init_picks_an_algorithm_that_has_the_keys_that_were_set(tmp_path):
    for key, name in (("algorithm.first_noise", "dpg"), ("network.recurrent", "appo")):
        write_config("Pendulum-v1", {key: True if name == "appo" else 0.3}, tmp_path / name)
        assert resolve_config(tmp_path / name).config.algorithm.name == name


@pytest.mark.parametrize(("unit", "scale"), [(1e-5, 1e5), (3, 1), (1e6, 1e-6)])
def test_init_learns_rewards_of_any_size_and_reports_them_as_they_are(tmp_path, unit, scale):
    given = {"env.kwargs.unit": unit, "algorithm.gamma": 0.5, "evaluation.episodes": 0}
    write_config("tests.cues:Wage", given, path := tmp_path / "config.yaml")
    assert resolve_config(path).config.algorithm.reward_scale == scale
    summary = apex_zmq.train(path, tmp_path / "run", {"stop.updates": 400}, serial=True)
    values = apex_zmq.load_policy(tmp_path / "run").action_values([1])
    assert values / unit == pytest.approx([0, 1], abs=0.1)
    assert summary["warnings"] == []


@pytest.mark.parametrize(
    ("env_id", "is_pink"), [("MountainCarContinuous-v0", True), ("InvertedPendulum-v5", False)]
)
def test_init_correlates_the_noise_only_if_random_play_earns_nothing(tmp_path, env_id, is_pink):
    write_config(env_id, {}, path := tmp_path / "config.yaml")
    assert resolve_config(path).config.algorithm.pink_noise is is_pink


@pytest.mark.parametrize(
    ("kwargs", "normalizes"),
    [
        ({}, False),
        ({"sensors": 1}, True),
        ({"force": 1e-5}, True),
        *(({"readings": pair}, True) for pair in ([1e-3, 2e-3], [1e3, 2e3], [45, 45.2])),
    ],
)
def test_init_leaves_sparse_observations_of_a_usual_size_as_they_are(tmp_path, kwargs, normalizes):
    write_config("tests.cues:Touch", {"env.kwargs": kwargs}, path := tmp_path / "config.yaml")
    assert resolve_config(path).config.algorithm.normalize_observations is normalizes


@pytest.mark.parametrize(
    ("kwargs", "is_coarse", "starts_short"),
    [
        ({"correlation": 0.95, "falls": True}, False, False),
        ({"correlation": 0.95, "lasts": 3}, False, False),  # a reset is no step
        ({"correlation": 0.7}, True, False),
        ({"correlation": 0.7, "falls": True}, True, True),
        ({"correlation": 0.7, "falls": True, "lasts": 10}, True, False),
        ({"correlation": 0.7, "falls": True, "wage": 0}, True, False),
        ({"correlation": 0.7, "falls": True, "prize": 10}, True, False),
    ],
)
def test_init_fits_the_returns_to_how_much_a_step_changes(
    tmp_path, kwargs, is_coarse, starts_short
):
    given = {"env.kwargs": kwargs, "stop.env_steps": 100_000}
    write_config("tests.cues:Drift", given, path := tmp_path / "config.yaml")
    config = resolve_config(path).config
    assert config.algorithm.n_step == (3 if is_coarse else 5)
    assert config.replay.recent_steps == (50_000 if is_coarse else None)
    assert config.algorithm.bootstrap_weight == (((0, 0.88), (80_000, 1)) if starts_short else 1)
