"""One actor for many cores: the emulator's threads in two halves, or worker processes."""

from contextlib import closing

import numpy as np
import pytest

from apex_zmq.envs.stepping.halves import Halves
from tests.pipeline import resolve_config, toy


def trajectories(envs, rows):
    """Each environment's first rows, under actions that depend on it and on its step alone."""
    seen, step, turns = [[] for _ in range(envs.count)], envs.reset(7), []
    while min(map(len, seen)) < rows:
        turns.append(step.envs.tolist())
        for env, *row in zip(step.envs, step.observation, step.reward, step.flags, strict=True):
            seen[env].append(row)
        step = envs.step(
            step.envs, np.array([(env + len(seen[env])) % 2 for env in step.envs], int)
        )
    return [each[:rows] for each in seen], turns


@pytest.fixture(scope="module")
def pong():
    return resolve_config("apex/pong", {"env.kwargs.max_num_frames_per_episode": 200})


def test_halves_take_turns_and_give_the_rows_of_one_emulator(pong):
    with closing(pong.environments(5)) as one, closing(pong.environments(5, threads=2)) as two:
        expected, _ = trajectories(one, 90)
        found, turns = trajectories(two, 90)
        np.testing.assert_equal(found, expected)
        assert turns[:4] == [[0, 1, 2], [3, 4]] * 2
        np.testing.assert_equal(trajectories(two, 9)[0], trajectories(one, 9)[0])  # in mid-step


def test_a_fault_costs_only_its_half(pong):
    with closing(pong.environments(4, threads=2)) as envs:
        step, failed, heard = envs.reset(0), [], []
        assert isinstance(envs._stepper, Halves)
        for turn in range(12):
            if turn == 4:
                envs._stepper._halves[1]._simulator.step = lambda _: 1 / 0
            step = envs.step(step.envs, np.zeros(len(step.envs), int))
            failed += envs.failed.tolist()
            heard.append(step.envs.tolist())
    assert (failed, heard[-2:]) == ([2, 3], [[2, 3], [0, 1]])


def test_plain_environments_get_two_workers_for_each_thread():
    resolved = resolve_config(toy("Noise"))
    with (
        closing(resolved.environments(8)) as one,
        closing(resolved.environments(8, threads=2)) as many,
    ):
        np.testing.assert_equal(trajectories(many, 20)[0], trajectories(one, 20)[0])
        assert len(many._stepper._workers) == 4
