"""No run deletes or replaces a file that it did not write."""

import shutil

import pytest

import apex_zmq
from apex_zmq import ConfigError
from apex_zmq.storage.authorship import holds_run
from apex_zmq.storage.run_dir import RunDirectory

TINY = {
    "env": {"id": "CartPole-v1"},
    "network": {"hidden": [4]},
    "replay": {"warmup_steps": 50},
    "evaluation": {"episodes": 0},
    "stop": {"updates": 1},
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def resume(run_dir, updates=2):
    return apex_zmq.train(None, run_dir, {"stop.updates": updates}, serial=True, resume=True)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    apex_zmq.train(TINY, folder := tmp_path_factory.mktemp("finished"), serial=True)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(
    "name",
    ["store/prices.csv", "stop", "summary.json", "metrics.jsonl", "checkpoints/last.safetensors"],
)
def test_a_project_is_not_taken_for_a_run(finished, tmp_path, name, is_copied):
    text = (finished / "config.yaml").read_text() if is_copied else "env:\n  id: CartPole-v1\n"
    config = put(tmp_path / "config.yaml", text)
    put(tmp_path / name, '{"version": 1}')
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="is no run directory") as refusal:
        apex_zmq.train(config, tmp_path, serial=True)
    assert "--resume" not in str(refusal.value)
    for source in (config, None):
        with pytest.raises(ConfigError, match="not a run directory"):
            apex_zmq.train(source, tmp_path, {"stop.updates": 1}, serial=True, resume=True)
    assert contents(tmp_path) == before


def test_a_link_to_nothing_is_not_replaced(tmp_path):
    (tmp_path / "config.yaml").symlink_to("unmounted/config.yaml")
    with pytest.raises(ConfigError, match=r"would write over its config\.yaml"):
        apex_zmq.train(TINY, tmp_path, serial=True)


def test_a_resume_keeps_what_a_user_added_to_the_run(run):
    prices, stale = put(run / "store/prices.csv"), put(run / "store/run-default/beat")
    edited = "# Why the network is so small.\n" + (run / "config.yaml").read_text()
    put(run / "config.yaml", edited)
    assert resume(run)["updates"] == 2
    assert (prices.read_text(), stale.exists()) == ("mine", False)
    resume(run, 3)
    assert [path.read_text() for path in run.glob("config.edited-*")] == [edited]


@pytest.mark.parametrize("text", ["#!/bin/sh", '{"accuracy": 0.9}'])
@pytest.mark.parametrize("name", ["stop", "summary.json", "provenance.json", "evaluations.jsonl"])
def test_a_resume_is_refused_where_a_users_file_has_a_name_that_it_needs(run, name, text):
    put(run / name, text)
    before = contents(run)
    with pytest.raises(ConfigError, match=f"needs the name .*{name}"):
        resume(run)
    assert contents(run) == before


@pytest.mark.parametrize("kept", [(), ("checkpoints",)])
def test_a_run_that_has_little_but_its_config_is_resumed(run, tmp_path, kept):
    (bare := tmp_path / "bare").mkdir()
    for name in ("config.yaml", *kept):
        (run / name).rename(bare / name)
    assert holds_run(RunDirectory(bare))
    assert resume(bare)["updates"] == 2


def test_a_script_that_is_saved_as_stop_during_the_run_stays(tmp_path):
    written = []

    def save_script(_):
        if not written:
            written.append(put(tmp_path / "stop", "#!/bin/sh"))

    sets = {"stop.updates": 10**6}
    summary = apex_zmq.train(TINY, tmp_path, sets, serial=True, callback=save_script)
    assert summary["stop_reason"] == "stopped"
    assert (tmp_path / "stop").read_text() == "#!/bin/sh"
