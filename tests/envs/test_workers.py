"""Environments in worker processes."""

import mmap
import os
from collections import Counter
from contextlib import closing

import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import apex_zmq
from apex_zmq.actor.actor import Actor
from apex_zmq.config.load import load_config
from apex_zmq.envs.stepping.steppers import PlainStepper, Task
from apex_zmq.envs.stepping.workers import WorkerStepper
from apex_zmq.errors import MalformedError
from apex_zmq.transport.records import ActorAssignment
from tests.pipeline import resolve_config, simulator, step_all, toy


def test_slow_environments_step_in_processes_of_their_own():
    with closing(
        resolve_config({"env.id": "tests.toys:Sleeper"}).environments(4, synchronous=True)
    ) as envs:
        envs.reset(seed=0)
        pids, *draws = map(set, step_all(envs, np.zeros(4, int)).observation.T.tolist())
    assert [len(each) for each in (pids - {os.getpid()}, *draws)] == [4, 4, 4]
    assert not any(os.path.exists(f"/proc/{int(pid)}") for pid in pids)


def test_in_workers_they_give_the_same_rows():
    rows = []
    for parallel, threads in ((False, 1), (True, 1), (True, 2)):  # the last has two in a worker
        resolved = resolve_config(toy("Noise"), {"actors.parallel": parallel})
        with closing(resolved.environments(5, synchronous=True, threads=threads)) as envs:
            rows.append([envs.reset(seed=1), *(step_all(envs, np.ones(5, int)) for _ in range(30))])
    np.testing.assert_equal(rows[1:], [rows[0]] * 2)


class Bulky(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.assets = mmap.mmap(-1, 100_000_000, mmap.MAP_PRIVATE)  # never memory that was freed
        np.frombuffer(self.assets, np.uint8)[:] = 1


@pytest.mark.parametrize(
    ("memory_bytes", "actors", "counts"),
    [(2e9, 1, [1] * 5), (0.55e9, 1, [2, 2, 1]), (1.1e9, 2, [2, 2, 1]), (0.05e9, 1, [5])],
)
def test_environments_share_workers_only_when_memory_is_short(
    monkeypatch, memory_bytes, actors, counts
):
    sets = {"actors.parallel": True, "actors.count": actors}
    resolved = resolve_config({"env.id": f"{__name__}:Bulky"}, sets)
    monkeypatch.setattr("apex_zmq.envs.stepping.environments.memory_bytes", lambda: memory_bytes)
    with closing(resolved.environments(5)) as envs:
        assert [worker.count for worker in envs._stepper._workers] == counts


def test_a_killed_fork_server_is_started_again_with_new_workers():
    resolved = resolve_config({"env.id": "CartPole-v1", "actors.parallel": True})
    with closing(resolved.environments(2, synchronous=True)) as envs:
        step = envs.reset(seed=0)
        workers = [psutil.Process(worker.process.pid) for worker in envs._stepper._workers]
        workers[0].parent().kill()
        while not envs.faults or len(step.envs) < 2:
            step = envs.step(step.envs, np.zeros(len(step.envs), int))
        assert "crashed: its process was killed by signal 9" in envs.latest_fault
        assert workers[0].pid not in [worker.process.pid for worker in envs._stepper._workers]


def test_a_slow_reset_holds_up_nobody():
    resolved = resolve_config(
        simulator("Counter", slow_reset=True, every=2**14), {"actors.parallel": True}
    )
    with closing(resolved.environments(3)) as envs:
        actor, rows = (
            Actor(resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=3)),
            Counter(),
        )
        actor.callbacks = [lambda step: rows.update(step.envs.tolist())]
        while rows[0] < 23 or min(rows[1], rows[2]) < 200:
            actor.step()
    assert rows[0] <= 24  # three episodes, and then its reset


def test_a_slow_environment_that_uses_torch_trains_beside_a_thread_pool(tmp_path):
    overrides = {"learner.threads": 2, "actors.envs": 2, "replay.warmup_steps": 50}
    overrides |= {"stop.updates": 3, "evaluation.episodes": 2, "network.hidden": [512, 512]}
    summary = apex_zmq.train(simulator("Heavy"), tmp_path, overrides, serial=True)
    assert (summary["updates"], summary["env_faults"]) == (3, 0)


@pytest.mark.parametrize("serial", [True, False])
def test_slow_builds_are_few_and_side_by_side(tmp_path, serial):
    overrides = {"actors.envs": 4, "replay.warmup_steps": 50, "stop.updates": 1}
    config = simulator("SlowToBuild", file=str(tmp_path / "builds"))
    apex_zmq.train(config, tmp_path / "run", {**overrides, "evaluation.episodes": 0}, serial=serial)
    _, *builds = np.loadtxt(tmp_path / "builds")
    began, ended = np.transpose(builds)
    assert len(builds) == 4
    assert began.max() < ended.min()


def garbled(value, file):
    resolved = resolve_config({"env.id": "CartPole-v1"})
    wrapper = {"id": "tests.simulators:Garbled", "kwargs": {"value": value, "file": str(file)}}
    settings = {"env": {"id": "CartPole-v1", "wrappers": [wrapper]}}
    task = Task(load_config(settings, {}).env, resolved.spaces, hung_seconds=60)
    stepper = WorkerStepper(task, 1, PlainStepper, 1, synchronous=True)
    stepper.start({0: 0})
    stepper.step(np.arange(0), np.arange(0))
    return closing(stepper)


def test_an_environment_that_returned_nan_is_closed_before_its_next_start(tmp_path):
    with garbled("nan", tmp_path / "closed") as stepper:
        assert not len(stepper.step(np.arange(1), np.arange(1)).envs)
        stepper.step(np.arange(0), np.arange(0))
        assert (tmp_path / "closed").exists()


def test_an_observation_that_cannot_travel_is_named(tmp_path):
    with (
        garbled("function", tmp_path / "closed") as stepper,
        pytest.raises(MalformedError, match=r"holds <function .*; expected numbers"),
    ):
        stepper.step(np.arange(1), np.arange(1))
