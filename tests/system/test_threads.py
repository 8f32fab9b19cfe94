import pytest
import torch

from apex_zmq.fitting.hardware import learner_threads
from apex_zmq.system.resources import usable_cores
from apex_zmq.system.threads import torch_threads
from tests.pipeline import resolve_config
from tests.processes import BRISK, ENDLESS, wait_for, wait_to_train


@pytest.mark.parametrize(
    ("cores", "actors", "threads"), [(2, 1, 1), (2, 16, 1), (8, 4, 3), (8, 0, 7), (64, 0, 8)]
)
def test_the_learner_takes_the_cores_that_the_others_leave(cores, actors, threads):
    assert learner_threads(resolve_config("apex/pong").config, cores, actors) == threads


def test_small_networks_get_one_thread_unless_told_otherwise():
    assert learner_threads(resolve_config("apex/cartpole").config, 64, 0) == 1
    assert (
        learner_threads(resolve_config("apex/cartpole", {"learner.threads": 3}).config, 2, 9) == 3
    )


def test_running_roles_size_their_pools_whatever_torch_would_choose(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The torso leaves its note for this process too.
    torso = "tests.launch.hazards:ThreadCounter"
    sets = [f"--set=network.torso={torso}", "--set=actors.count=2", *BRISK, *ENDLESS]
    env = {"OMP_NUM_THREADS": "9", "MKL_NUM_THREADS": "9", "MKL_DYNAMIC": "false"}
    shell("train", "apex/cartpole", "--run-dir=run", *sets, env=env, fresh=True)
    wait_to_train(tmp_path / "run", 10)
    config = resolve_config("apex/cartpole", {"network.torso": torso}).config
    expected = {"actor": 1, "evaluator": 1, "learner": learner_threads(config, usable_cores(), 2)}
    files = {role: tmp_path / f"threads-{role}" for role in expected}
    wait_for(lambda: all(file.exists() for file in files.values()))
    wait_for(lambda: {role: int(file.read_text()) for role, file in files.items()} == expected, 30)


def test_the_callers_pool_is_restored():
    with torch_threads(3):
        assert torch.get_num_threads() == 3
    assert torch.get_num_threads() == 1
