"""Training on the device that TEST_DEVICE names: by default a GPU, and without one the CPU.

Nothing here is skipped, so all but the device itself runs wherever the tests do.
"""

import os

import numpy as np
import pytest
import torch

import apex_zmq
from apex_zmq.capture.captured import Captured
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.weights import all_finite
from apex_zmq.system.devices import pick_device
from tests.gpu.runs import FORMS, SmallRun, small_config
from tests.pipeline import make_actor, play, toy

DEVICE = os.environ.get("TEST_DEVICE", "auto")


@pytest.mark.parametrize(
    ("inputs", "mixed", "tolerance"), [("nested", False, 0.02), ("image", True, 0.2)]
)
@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_a_gpu_trains_as_the_cpu_does(monkeypatch, name, recurrent, inputs, mixed, tolerance):
    monkeypatch.setattr(Noise, "is_native", False)  # so that both draw the same numbers
    resolved = small_config(name, recurrent, inputs, {"learner.mixed_precision": mixed})
    runs = SmallRun(resolved, torch.device("cpu")), SmallRun(resolved, pick_device(DEVICE))
    priorities = [], []
    for _ in range(3):
        for run, kept in zip(runs, priorities, strict=True):
            kept += [each.values.numpy() for each in run.train()]
        expected, found = (run.trainer.take_statistics() for run in runs)
        assert found == pytest.approx(expected, abs=tolerance, rel=tolerance)
    expected, found = (kept[:2] for kept in priorities)  # a GPU's come one request later
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)
    assert all(map(all_finite, runs[1].trainer.state().values()))


@pytest.mark.parametrize("inputs", ["image", "nested"])
@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_a_captured_update_on_it_equals_an_eager_one(name, recurrent, inputs):
    """On a GPU that is a CUDA graph."""
    found = []
    for capture in (False, True):
        run = SmallRun(
            small_config(name, recurrent, inputs, {"learner.capture": capture}),
            pick_device(DEVICE),
        )
        for _ in range(6):
            run.train()
        assert (run.trainer.path != "eager") == capture
        found.append(run.trainer.state())
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_captured_acting_on_it_equals_eager_acting(name, recurrent):
    found = []
    for capture in (False, True):
        sets = {"learner.capture": capture, "actors.device": DEVICE}
        torch.manual_seed(0)
        actor = make_actor(small_config(name, recurrent, "image", sets), 3)
        found.append([(chunk.columns, chunk.items) for chunk in play(actor, 9)])
        assert (actor._agent._act.path != "eager") == capture
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_after_a_broken_capture_it_goes_on_eagerly(monkeypatch, caplog):
    """On a GPU, the wait breaks the graph's capture, and torch's generator with it."""
    device = pick_device(DEVICE)

    def draw(x):
        if device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        return x + torch.rand_like(x)

    monkeypatch.setattr("apex_zmq.capture.captured.Tape", lambda _: 1 / 0)
    fast = Captured(draw, draw, "it", enabled=True)
    sums = {fast(torch.zeros(99, device=device)).sum().item() for _ in range(8)}
    assert (len(sums), fast.path) == (8, "eager")
    assert "it runs eagerly, since it could not be captured" in caplog.text


def test_a_whole_run_learns_on_it_and_goes_on_on_the_cpu(tmp_path):
    overrides = {
        "network": {"convolutions": [[8, 6, 3]], "hidden": [32]},
        "learner": {
            "device": DEVICE,
            "batch_size": 32,
        },
        "actors.device": DEVICE,
        "replay.warmup_steps": 200,
        "evaluation": {"every_steps": 200, "episodes": 30},
        "stop": {"eval_return": 1, "seconds": 120},
    }
    summary = apex_zmq.train(toy("Match", form="HWC"), tmp_path, overrides)
    assert summary["stop_reason"] == "eval_return"
    assert f"training on {pick_device(DEVICE)}" in (tmp_path / "logs/learner.log").read_text()
    updates = summary["updates"] + 2
    overrides = {"learner.device": "cpu", "stop": {"eval_return": None, "updates": updates}}
    assert apex_zmq.train(None, tmp_path, overrides, serial=True, resume=True)["updates"] == updates
