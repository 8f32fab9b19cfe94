import time

import numpy as np
import pytest

from apex_zmq.errors import DivergedError
from apex_zmq.learner.learner import Learner
from apex_zmq.networks.weights import all_finite
from apex_zmq.replay.shard import make_shard
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import Scores
from tests.pipeline import make_actor, play, resolve_config, toy
from tests.processes import read_summary


class Run:
    def __init__(self, path, overrides=None):
        resolved = resolve_config(toy("Noise"), {"stop.env_steps": 1000, **(overrides or {})})
        self.directory = RunDirectory(path)
        self.directory.checkpoints.mkdir(parents=True)
        self.learner = Learner(resolved, self.directory, time.monotonic())
        self.replay = make_shard(resolved.config, self.learner.layout, rng=np.random.default_rng(0))
        actor = make_actor(resolved, 8, version=0)
        for chunk in play(actor, 200):
            self.replay.insert(chunk, actor.progress())

    def update(self):
        return self.learner.train(self.learner.pipeline.draw(self.replay, [])[0], 0)

    def saved(self, which="last"):
        return Checkpoint.load(self.directory.checkpoint(which))


def test_the_last_checkpoint_is_saved_on_a_timer(tmp_path):
    run = Run(tmp_path, {"checkpoint.every_seconds": 1e-9})
    with run.learner.recording():
        run.update()
        run.learner.run_periodic_tasks()
        assert run.saved().counters["updates"] == 1
        assert run.saved().arrays.keys() == {"network", "target", "optimizer"}


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_the_last_checkpoint_is_saved_on_an_exception(tmp_path, error):
    run = Run(tmp_path)

    def fail():
        with run.learner.recording():
            run.update()
            raise error

    with pytest.raises(error):
        fail()
    assert run.saved().counters["updates"] == 1
    assert read_summary(tmp_path)["stop_reason"] == "error"


def test_the_best_checkpoint_holds_the_weights_that_were_scored(tmp_path):
    run, scored = Run(tmp_path), []
    with run.learner.recording():
        for score in (1, 5, 3):
            scored.append(run.learner.snapshot().parameters(""))
            run.update()
            run.learner.record_evaluation(Scores(returns=[score], lengths=[1]), scored[-1])
    assert run.saved("best").counters["eval_return"] == 5
    np.testing.assert_equal(run.saved("best").arrays["network"], scored[1].weights)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_neither_published_nor_saved(tmp_path, poison):
    run = Run(tmp_path)

    def diverge():
        with run.learner.recording():
            next(run.learner.trainer.network.parameters()).data[0] = poison
            with pytest.raises(DivergedError, match="weights became NaN or infinite"):
                run.learner.snapshot().parameters("")
            run.update()

    with pytest.raises(DivergedError):
        diverge()
    assert all(map(all_finite, run.saved().arrays.values()))
    assert read_summary(tmp_path)["stop_reason"] == "diverged"
