"""`init` and `check`."""

import dataclasses
import re
import sys

import pytest

import apex_zmq
from apex_zmq.cli import commands
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.tools import pitfalls
from apex_zmq.tools.check import check
from apex_zmq.tools.first_settings import choose_settings
from apex_zmq.tools.init import write_config
from tests.pipeline import resolve_config, simulator


@pytest.mark.parametrize(
    ("env_id", "kwargs", "algorithm"),
    [
        ("CartPole-v1", {}, "apex"),
        ("Pendulum-v1", {"g": 1e-7}, "adaptive_sac"),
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
    keys = {"dpg": "algorithm.first_noise", "sac": "algorithm.reward_scale"}
    for name, key in (keys | {"appo": "network.recurrent"}).items():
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
    write_config(env_id, {"algorithm.name": "sac"}, path := tmp_path / "config.yaml")
    assert resolve_config(path).config.algorithm.pink_noise is is_pink


@pytest.mark.parametrize(
    ("cores", "has_gpu", "step_seconds", "sizes"),
    [
        (2, False, 1e-4, (128, 128, 8)),
        (2, False, 5e-4, (128, 128, 16)),
        (16, False, 5e-4, (128, 128, 8)),
        (16, False, 1e-2, (128, 256, 128)),
        (16, True, 5e-4, (512, 2048, 64)),
    ],
)
def test_init_sizes_the_control_recipe_to_the_machine_and_the_step(
    monkeypatch, cores, has_gpu, step_seconds, sizes
):
    plain = resolve_config({"env.id": "Pendulum-v1", "algorithm.name": "adaptive_sac"})
    hardware = Hardware.here()._replace(cores=cores, has_gpu=has_gpu)
    monkeypatch.setattr(Hardware, "here", lambda: hardware)
    measured = plain.measured.model_copy(update={"step_seconds": step_seconds})
    chosen = choose_settings(dataclasses.replace(plain, measured=measured))
    batch, reuse = chosen["learner.batch_size"], chosen["replay.samples_per_step"]
    assert (chosen["network.hidden"][0], batch, reuse) == sizes
    assert chosen["algorithm.learning_rate"][-1][0] * reuse / batch == 60_000
    assert chosen["algorithm.gamma"] == 0.995  # its episodes have 200 steps
