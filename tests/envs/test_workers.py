"""Environments in worker processes."""

import os
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq.actor.actor import Actor
from apex_zmq.config.load import load_config
from apex_zmq.envs.groups import Task
from apex_zmq.envs.workers import WorkerGroup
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
    for actors in ({"parallel": False}, {"parallel": True}, {"envs_per_process": 2}):
        with closing(
            resolve_config(toy("Noise"), {"actors": actors}).environments(3, synchronous=True)
        ) as envs:
            rows.append([envs.reset(seed=1), *(step_all(envs, np.ones(3, int)) for _ in range(30))])
    np.testing.assert_equal(rows[1:], [rows[0]] * 2)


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
    task = Task.of(load_config(settings, {}), resolved.spaces)
    group = WorkerGroup(task, 1, 1, synchronous=True)
    group.start({0: 0})
    group.step(np.arange(0), np.arange(0))
    return closing(group)


def test_an_environment_that_returned_nan_is_closed_before_its_next_start(tmp_path):
    with garbled("nan", tmp_path / "closed") as group:
        assert not len(group.step(np.arange(1), np.arange(1)).envs)
        group.step(np.arange(0), np.arange(0))
        assert (tmp_path / "closed").exists()


def test_an_observation_that_cannot_travel_is_named(tmp_path):
    with (
        garbled("function", tmp_path / "closed") as group,
        pytest.raises(MalformedError, match=r"holds <function .*; expected numbers"),
    ):
        group.step(np.arange(1), np.arange(1))
