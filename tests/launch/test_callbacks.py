import os

import pytest

import apex_zmq
from apex_zmq.storage.checkpoint import Checkpoint
from tests.pipeline import toy
from tests.processes import read_metrics, read_summary

SETTINGS = {"learner.metrics_seconds": 0.1, "replay.warmup_steps": 100, "stop.seconds": 90}


@pytest.mark.parametrize("serial", [True, False])
def test_a_callback_gets_each_line_and_can_end_the_run(tmp_path, serial):
    lines, pids = [], set()

    def callback(report):
        lines.append(report)
        pids.add(os.getpid())
        return report["updates"] > 5

    summary = apex_zmq.train(toy("Script"), tmp_path, SETTINGS, serial=serial, callback=callback)
    assert (summary["stop_reason"], pids) == ("callback", {os.getpid()})
    assert lines == read_metrics(tmp_path)


@pytest.mark.parametrize("serial", [True, False])
def test_a_callback_that_raises_leaves_a_checkpoint_and_a_run_that_resumes(tmp_path, serial):
    def callback(report):
        if report["updates"] > 5:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        apex_zmq.train(toy("Script"), tmp_path, SETTINGS, serial=serial, callback=callback)
    updates, earlier = read_summary(tmp_path)["updates"], len(read_metrics(tmp_path))
    assert Checkpoint.load(tmp_path / "checkpoints/last.safetensors").counters["updates"] == updates
    lines, more = [], {"stop.updates": updates + 1}
    apex_zmq.train(None, tmp_path, more, serial=True, resume=True, callback=lines.append)
    assert lines == read_metrics(tmp_path)[earlier:]


def test_what_cannot_be_called_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(apex_zmq.ConfigError, match="callback: expected a function"):
        apex_zmq.train(toy("Script"), tmp_path / "run", callback=[print])
    assert not (tmp_path / "run").exists()
