"""What `train` and `actor` choose, on machines of every size."""

import json
import socket
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

import apex_zmq
from apex_zmq.cluster.host import fit_to_host
from apex_zmq.config.load import load_config
from apex_zmq.envs.stepping.probe import Measurements
from apex_zmq.fitting.choices import fit_learner, fit_run
from apex_zmq.fitting.costs import Costs
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.tools.init import write_config
from tests.pipeline import resolve_config, toy

SMALL, LARGE = Hardware(2, 24e9, False), Hardware(16, 128e9, False)
WITH_GPU = LARGE._replace(has_gpu=True)


@cache
def shipped(name):
    return resolve_config(name)


def fitted(resolved, hardware, step_seconds, serial=False):
    measured = resolved.measured.model_copy(
        update={"step_seconds": step_seconds, "reset_seconds": 0, "build_seconds": 0}
    )
    return fit_run(replace(resolved, measured=measured), hardware, serial=serial).config


def summary(config):
    actors = config.actors
    return config.learner.device, actors.device, actors.count, actors.envs, actors.threads


def test_the_nature_network_is_counted_as_by_hand():
    convolutions = 20**2 * 32 * 8**2 * 4 + 9**2 * 64 * 4**2 * 32 + 7**2 * 64 * 3**2 * 64
    by_hand = convolutions + 2 * 3136 * 512 + 512 * (1 + 4)
    assert Costs.of(shipped("apex/atari")).products == pytest.approx(by_hand, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "hardware", "step_seconds", "expected"),
    [
        ("apex/cartpole", SMALL, 2e-5, ("cpu", "cpu", 1, 16, 1)),
        ("apex/cartpole", WITH_GPU, 2e-5, ("cpu", "cpu", 1, 16, 1)),  # the learner is the limit
        ("apex/cartpole", LARGE, 2e-4, ("cpu", "cpu", 5, 16, 1)),
        ("apex/cartpole", Hardware(64, 256e9, False), 0.02, ("cpu", "cpu", 1, 62, 1)),
        ("ppo/cartpole", LARGE, 1e-3, ("cpu", "cpu", 8, 2, 1)),  # the batch stays the same
        ("apex/atari", SMALL, 4e-4, ("cpu", "cpu", 1, 16, 1)),
        ("apex/atari", WITH_GPU, 4e-4, ("cuda", "cuda", 2, 112, 14)),
        ("impala/atari", WITH_GPU, 4e-4, ("cuda", "cuda", 2, 112, 14)),
        ("btr/atari", WITH_GPU, 4e-4, ("cuda", "cuda", 1, 64, 14)),
    ],
)
def test_the_choices(name, hardware, step_seconds, expected):
    assert summary(fitted(shipped(name), hardware, step_seconds)) == expected


@pytest.mark.parametrize("name", ["sac/pendulum", "appo/cartpole", "a3c/cartpole", "r2d2/atari"])
@pytest.mark.parametrize("has_gpu", [False, True])
def test_more_cores_never_leave_a_run_fewer_environments(name, has_gpu):
    machines = [Hardware(cores, 256e9, has_gpu) for cores in (1, 2, 4, 8, 16, 64)]
    actors = [fitted(shipped(name), each, 4e-4).actors for each in machines]
    totals = [each.count * each.envs for each in actors]
    assert totals == sorted(totals)
    assert all(each.count <= max(2, m.cores) for each, m in zip(actors, machines, strict=True))


def test_what_a_config_sets_stays():
    sets = {"learner.device": "auto", "actors": {"count": 3, "envs": 5, "device": "cpu"}}
    config = fitted(resolve_config("apex/atari", sets), WITH_GPU, 4e-4)
    assert summary(config) == ("auto", "cpu", 3, 5, 1)


def test_a_lone_environment_is_not_multiplied_and_little_memory_holds_few_actors():
    lone = resolve_config("apex/cartpole", {"actors.envs": 1})
    assert fitted(lone, LARGE, 1e-3).actors.count == 1
    assert fitted(shipped("apex/cartpole"), Hardware(16, 3e9, False), 1e-3).actors.count == 3


def test_a_serial_run_does_not_depend_on_the_cores_or_a_timing():
    for hardware, seconds in ((SMALL, 1e-5), (LARGE, 1e-3)):
        assert summary(fitted(shipped("apex/atari"), hardware, seconds, True))[1:] == (
            "cpu",
            1,
            16,
            1,
        )


def test_the_runs_of_a_sweep_share_the_machine(monkeypatch):
    monkeypatch.setattr("apex_zmq.system.resources.usable_cores", lambda: 16)
    whole = Hardware.here()
    monkeypatch.setenv("APEX_SHARERS", "4")
    assert Hardware.here()[:2] == (4, whole.memory_bytes // 4)


def test_train_says_and_saves_its_choices_and_a_resume_chooses_again(tmp_path, monkeypatch, caplog):
    def actors():
        return load_config(tmp_path / "config.yaml").actors.model_dump(exclude_unset=True)

    caplog.set_level("INFO", "apex_zmq")
    monkeypatch.setattr(Hardware, "here", lambda: Hardware(3, 24e9, False))
    monkeypatch.setattr(Costs, "actor_seconds", lambda *_, **__: 1.0)
    sets = {"stop.updates": 1, "replay.warmup_steps": 10, "evaluation.episodes": 0}
    assert len(apex_zmq.train(toy("Noise"), tmp_path, sets)["actors"]) in (1, 2)
    assert "actors.count=2 actors.envs=16 actors.threads=1" in caplog.text
    assert json.loads((tmp_path / "provenance.json").read_text())["chosen"]["actors.count"] == 2
    assert (actors()["count"], actors()["envs"]) == (2, 16)
    for updates, more in ((2, {"actors.envs": 4}), (3, {})):
        apex_zmq.train(None, tmp_path, {"stop.updates": updates, **more}, resume=True, serial=True)
        assert (actors()["count"], actors()["envs"]) == (1, 4)


@pytest.mark.parametrize(("hardware", "name"), [(LARGE, "apex"), (WITH_GPU, "btr")])
def test_init_writes_the_recipe_for_pictures_where_there_is_a_gpu(
    tmp_path, monkeypatch, hardware, name
):
    monkeypatch.setattr(Hardware, "here", lambda: hardware)
    write_config("ALE/Breakout-v5", {}, tmp_path / "config.yaml")
    written = resolve_config(tmp_path / "config.yaml")
    assert (written.config.algorithm.name, len(written.open_keys)) == (name, 6)
    if name == "btr":
        differing = written.config.differences(shipped("btr/atari").config)
        assert not [key for key in differing if key.startswith(("alg", "net", "replay", "env"))]


def test_auto_without_a_gpu_is_fitted_as_the_cpu():
    sets = {"learner.device": "auto", "actors.device": "auto"}
    found = fitted(resolve_config("apex/pong", sets), LARGE, 4e-4)
    assert summary(found)[2:] == summary(fitted(shipped("apex/pong"), LARGE, 4e-4))[2:]


@pytest.mark.parametrize(("name", "hardware"), [("ppo/cartpole", LARGE), ("apex/atari", WITH_GPU)])
def test_a_lone_actors_children_choose_what_it_chose(monkeypatch, name, hardware):
    monkeypatch.setattr(Hardware, "here", lambda: hardware)
    measured = Measurements(step_seconds=4e-4)
    run = fit_learner(replace(shipped(name), measured=measured), hardware)
    statuses = []
    store = SimpleNamespace(statuses=lambda: statuses)
    parent, processes = fit_to_host(run, store)
    assert processes > 1
    monkeypatch.setenv("APEX_HOST_ACTORS", str(processes))
    for left in [True] + [False] * (processes - 1):  # the parent's last word, and the siblings'
        statuses.append(SimpleNamespace(role="actor", host=socket.gethostname(), pid=1, left=left))
    child, processes = fit_to_host(run, store)
    assert (child.config.actors, processes) == (parent.config.actors, 1)
