"""Runs that a release wrote, with environments that a new run would be refused.

    v2-normalizing-wrappers  CartPole in NormalizeObservation and NormalizeReward
    v2-envpool-game          Space Invaders with EnvPool's own stack, clipping and lives

The folders are never regenerated, and the returns here are what that release made of them.
"""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.evaluator.evaluator import task_of
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.tools.evaluate import Showing, evaluate

RETURNS = {"v2-normalizing-wrappers": [78.3072205, 78.6116609], "v2-envpool-game": [8, 8]}


@pytest.mark.parametrize("name", RETURNS)
def test_it_opens_scores_as_it_did_and_resumes(tmp_path, name):
    run_dir = shutil.copytree(Path(__file__).parent / name, tmp_path / name)
    with closing(apex_zmq.make_env(run_dir)) as env:
        assert apex_zmq.load_policy(run_dir).act(env.reset(seed=0)[0]) in env.action_space
    config = RunDirectory(run_dir).read_config()
    scored = evaluate(run_dir, config, "best", 2, 0, Showing(False, None, False))
    assert scored["returns"] == pytest.approx(RETURNS[name])
    task = load_checkpoint(run_dir, "best").counters["task"]
    overrides = {"stop.updates": 10, "evaluation.episodes": 0}
    assert apex_zmq.train(None, run_dir, overrides, serial=True, resume=True)["updates"] == 10
    assert task_of(RunDirectory(run_dir).read_config()) == task  # so its best still counts
