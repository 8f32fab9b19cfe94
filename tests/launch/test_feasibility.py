"""What cannot work is refused before anything is written."""

import pytest

import apex_zmq
from apex_zmq.system import resources


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"replay.capacity": 1e12}, r"replay.capacity: 1,000,000,000,000 steps would take \S+ GB"),
        ({"learner.batch_size": 1e12}, "learner.batch_size: the batches would take"),
        ({"network.hidden": [10**7, 10**7]}, "network: its weights and their optimizer would take"),
        ({"actors.count": 1e7}, "the actors would take"),
        ({"actors.envs": 400_000, "stop.env_steps": None}, "a chunk would have about"),
        ({"seed": 2**64}, "seed: should be less than"),
        ({"evaluation.episodes": 0, "stop.env_steps": None}, "nothing else would end the run"),
    ],
)
def test_it_is_refused(tmp_path, overrides, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        apex_zmq.train("apex/cartpole", tmp_path / "run", overrides)
    assert not (tmp_path / "run").exists()


def test_a_resume_that_cannot_work_leaves_the_config(tmp_path):
    apex_zmq.train("apex/cartpole", tmp_path, {"stop.updates": 1}, serial=True)
    before = (tmp_path / "config.yaml").read_bytes()
    with pytest.raises(apex_zmq.ConfigError, match="would take"):
        apex_zmq.train(None, tmp_path, {"replay.capacity": 1e12}, serial=True, resume=True)
    assert (tmp_path / "config.yaml").read_bytes() == before


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/a/b", {"a/memory.max": "1000", "a/b/memory.max": "max", "a/b/cpu.max": "50 100"}),
        (
            "3:memory:/a\n2:cpu,cpuacct:/a",
            {"memory/memory.limit_in_bytes": "1000", "cpu/cpu.cfs_quota_us": "50"}
            | {"cpu/cpu.cfs_period_us": "100"},
        ),
    ],
)
def test_memory_and_cores_are_the_containers(tmp_path, monkeypatch, memberships, files):
    for name, text in {**files, "memberships": memberships}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    assert (resources.memory_bytes(), resources.usable_cores()) == (1000, 1)
