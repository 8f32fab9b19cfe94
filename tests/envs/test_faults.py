"""A fault costs the episode that it touched, and nothing else."""

import re
import threading
from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq.actor.actor import Actor
from apex_zmq.errors import RunError
from apex_zmq.experience.rows import FINAL, FIRST, TERMINATED, TRUNCATED
from apex_zmq.transport.records import ActorAssignment
from tests.pipeline import every_item, resolve_config, simulator
from tests.processes import read_summary, wait_for_updates

FAULTS = {
    "raise": r"raised OSError: the simulator is on fire \(\S+simulators.py, line \d+\)",
    "exit": "raised SystemExit",
    "hang": r"raised HungError: no answer in 1 s .*simulators.py",
    "nan reward": "returned the reward nan",
    "nan observation": "returned inf at index 1 of the observation",
    "crash": r"crashed: its process was killed by signal 11",
    "deaf hang": "hung for over 1 s",
}
IN_PROCESS = [*FAULTS][:5]


@pytest.mark.parametrize(
    ("fault", "parallel", "algorithm", "at"),
    [
        *((fault, False, "apex", 3) for fault in IN_PROCESS),
        *((fault, True, "impala", 3) for fault in ("raise", "crash", "deaf hang")),
        *(("raise", False, algorithm, at) for algorithm in ("r2d2", "impala") for at in (0, 1, 7)),
    ],
)
def test_only_that_episode_is_cut_and_no_transition_is_false(
    caplog, fault, parallel, algorithm, at
):
    overrides = {
        "actors.parallel": parallel,
        "restart.hung_seconds": 1,
        "algorithm.name": algorithm,
    }
    resolved = resolve_config(simulator("Counter", fault=fault, every=2**14, at=at), overrides)
    chunks = []
    with closing(resolved.environments(4, synchronous=True)) as envs:
        actor = Actor(resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=4))
        for _ in range(99):
            actor.step()
            chunks += [actor.cut()] if actor.chunk_is_full else []
        chunks += actor.finish()
    progress = actor.progress()
    assert (progress.env_faults, set(progress.returns)) == (1, {7})
    assert len(caplog.messages) == 1
    assert progress.latest_fault in caplog.text
    assert re.search(FAULTS[fault], progress.latest_fault)
    assert sum(chunk.steps for chunk in chunks) == progress.env_steps

    batch = every_item(resolved, chunks)
    now, after, flags = batch.observation[:, :-1], batch.observation[:, 1:], batch.flags.numpy()
    is_step = (flags[:, :-1] & FINAL) == 0
    changes = {tuple(change) for change in (after - now)[is_step].tolist()}
    assert changes <= {(0, 0, 1), (0, 0, 0)}  # the first row is repeated before itself
    assert (batch.observation[..., 2][(flags & TERMINATED) != 0] == 7).all()
    names = {*batch.observation[..., 0].flatten().tolist()}
    assert len(names) == 5  # one was built again, and three went on
    if at:
        cut = (flags[:, :-1] & TRUNCATED != 0) & (flags[:, 1:] & FIRST != 0)
        assert [3, at - 1] in now[cut][:, 1:].tolist()


@pytest.mark.parametrize("serial", [True, False])
def test_a_run_learns_through_faults_and_shows_the_first(shell, tmp_path, serial):
    flaky = "--set=env.wrappers=[{id: 'tests.simulators:Flaky', kwargs: {rate: 0.002}}]"
    arguments = ["impala/cartpole", "--run-dir=run", flaky, "--set=stop.eval_return=100"]
    said = shell("train", *arguments, *["--serial"] * serial).expect(0).stderr
    summary = read_summary(tmp_path / "run")
    assert summary["stop_reason"] == "eval_return"
    assert summary["env_faults"] == pytest.approx(0.002 * summary["env_steps"], rel=0.5, abs=9)
    assert 1 <= said.count("an episode is lost: CartPole-v1 raised RuntimeError") <= 1 + serial
    assert "starting it again" not in said


@pytest.mark.parametrize(("finished", "faults"), [(0, 1), (1, 2)])
def test_after_a_finished_episode_an_evaluation_gets_twice_the_tries(tmp_path, finished, faults):
    resolved = resolve_config(
        simulator("Doomed", file=str(tmp_path / "gone")), {"restart.tries": 1}
    )

    def play(step):
        while True:
            step = envs.step(step.envs, np.zeros(len(step.envs), int))

    with closing(resolved.environments(finished + 1)) as envs:
        first = envs.reset(seed=0)
        envs.retire(np.arange(finished))
        (tmp_path / "gone").touch()
        with pytest.raises(RunError, match=f"failed {faults} times"):
            play(first.select(first.envs == finished))
    assert envs.faults == faults


@pytest.mark.parametrize("serial", [True, False])
def test_failures_without_progress_end_the_run_at_once(tmp_path, caplog, serial):
    def doom():
        wait_for_updates(tmp_path / "run")
        (tmp_path / "gone").touch()

    threading.Thread(target=doom).start()
    overrides = {"restart.tries": 3, "learner.metrics_seconds": 0.2, "evaluation.episodes": 0}
    config = simulator("Doomed", file=str(tmp_path / "gone"))
    with pytest.raises(apex_zmq.RunError, match=r"licence server is gone.*failed 3 times in a row"):
        apex_zmq.train(config, tmp_path / "run", overrides, serial=serial)
    assert "starting it again" not in caplog.text
    assert read_summary(tmp_path / "run")["stop_reason"] == "error"


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.parametrize("episodes", [0, 2])
def test_a_simulator_that_runs_once_on_a_host_trains(tmp_path, caplog, serial, episodes):
    overrides = {"actors.envs": 1, "evaluation.episodes": episodes, "restart.tries": 1}
    overrides |= {"replay.warmup_steps": 99, "stop.updates": 30}
    config = simulator("Licensed", file=str(tmp_path / "licence"))
    summary = apex_zmq.train(config, tmp_path / "run", overrides, serial=serial)
    assert (summary["updates"], summary["env_faults"]) == (30, 0)
    if not episodes:
        assert not [*tmp_path.glob("run/logs/evaluator*"), *tmp_path.glob("run/evaluations*")]


def test_a_batched_simulator_that_fails_is_built_again():
    with closing(resolve_config("apex/cartpole").environments(3)) as envs:
        envs.reset(0)
        envs.first.env.state[0, 1] = np.nan
        step = envs.step(np.arange(3), np.zeros(3, int))
        assert (len(step.envs), envs.failed.tolist()) == (0, [0, 1, 2])
        assert envs.step(step.envs, envs.no_actions).flags.tolist() == [FIRST] * 3
