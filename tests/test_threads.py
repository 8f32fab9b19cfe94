import pytest
import torch

from apex_zmq.threads import learner_threads, torch_threads
from tests.pipeline import plan_of


@pytest.mark.parametrize(
    ("cores", "actors", "threads"), [(2, 1, 1), (2, 16, 1), (8, 4, 3), (8, 0, 7), (64, 0, 8)]
)
def test_the_learner_takes_the_cores_that_the_others_leave(cores, actors, threads):
    assert learner_threads(plan_of("apex/pong").config, cores, actors) == threads


def test_small_networks_get_one_thread_unless_told_otherwise():
    assert learner_threads(plan_of("apex/cartpole").config, 64, 0) == 1
    assert learner_threads(plan_of("apex/cartpole", {"learner.threads": 3}).config, 2, 9) == 3


def test_the_callers_pool_is_restored():
    with torch_threads(3):
        assert torch.get_num_threads() == 3
    assert torch.get_num_threads() == 1
