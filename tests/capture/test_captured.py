"""A tape gives what eager torch gives, or else the function stays eager."""

import logging
import random
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from apex_zmq.capture import captured
from apex_zmq.capture.captured import Captured
from apex_zmq.capture.tape import Tape
from apex_zmq.learner.feed import batches
from apex_zmq.learner.feed.loader import Loader
from apex_zmq.networks.noise import Noise
from tests.gpu.runs import FORMS, SmallRun, small_config
from tests.pipeline import make_actor, play


@pytest.mark.parametrize("inputs", ["vector", "nested"])
@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_captured_acting_and_updates_equal_eager_ones(name, recurrent, inputs):
    results = []
    for capture, path in ((False, "eager"), (True, "tape")):
        settings = {"learner.capture": capture, "algorithm.learning_rate": [[0, 1e-2], [9, 1e-3]]}
        resolved = small_config(name, recurrent, inputs, settings)
        run = SmallRun(resolved, torch.device("cpu"))
        priorities = [each.values for steps in range(7) for each in run.train(steps)]
        actor = make_actor(resolved, 3)
        chunks = [(chunk.columns, chunk.items) for chunk in play(actor, 12)]
        assert (run.trainer.path, actor._agent._act.path) == (path, path)
        results.append((run.trainer.state(), run.trainer.take_statistics(), priorities, chunks))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def run_both(function, calls=8):
    """Returns how it ran in the end, having checked its results against eager ones."""
    results = []
    for enabled in (False, True):
        torch.manual_seed(0)
        random.seed(0)
        layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
        owner = SimpleNamespace(layers=layers, calls=0, total=torch.zeros(3), table=np.ones(3))
        owner.rng, owner.generator = Noise(np.random.default_rng(0)), np.random.default_rng(0)
        fast = Captured(lambda x, o=owner: function(o, x), owner, "it", enabled=enabled)
        found = [fast(torch.randn(4, 3)).detach().clone() for _ in range(calls)]
        results.append((found, layers.state_dict(), owner.total))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    return fast.path


@pytest.mark.parametrize(
    "function",
    [
        lambda o, x: o.layers(x),
        lambda o, x: (o.layers(x), x)[1],  # only its running statistics are wanted
        lambda o, x: x + o.rng.normal(3) + torch.rand(3),
        lambda o, x: torch.tensor([1.0, 2.0, 3.0]).add_(x[0]),
        lambda o, x: torch.zeros(3).index_add_(0, x.argmax(1), x[:, 0]) + o.total.add_(x[0]),
        lambda o, x: x.clone().t_()[1:].mul_(2).sort().values[torch.arange(2)],
        lambda o, x: torch.autograd.grad(o.layers(x).tanh().sum(), o.layers[0].weight)[0],
        lambda o, x: x.long() / 3 + x.double() * 0.1 - (x > 0) * 2,
    ],
)
def test_what_is_only_tensor_operations_is_captured(function):
    assert run_both(function) == "tape"


def counts(owner, x):
    owner.calls += 1
    return x * (owner.calls > 6)


def rebinds(owner, x):
    owner.total = owner.total + x[0]
    return owner.total


def changes_an_array(owner, x):
    owner.table += 1
    return x * torch.from_numpy(owner.table)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda o, x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda o, x: x * x.tolist()[0][0], "calls Tensor.tolist"),
        (lambda o, x: torch.from_numpy(x.numpy() * 2), "calls Tensor.numpy"),
        (lambda o, x: x[x > 0].sum(), "depends on the data"),
        (lambda o, x: x * (random.random() < 0.1), "changes the state of `random`"),
        (lambda o, x: x * (o.generator.random() < 0.1), "SimpleNamespace.generator"),
        (counts, "changes SimpleNamespace.calls"),
        (rebinds, "changes SimpleNamespace.total"),
        (changes_an_array, "differ from one call to the next"),
    ],
)
def test_what_a_tape_would_get_wrong_stays_eager_and_says_why(caplog, function, reason):
    with caplog.at_level(logging.INFO, "apex_zmq"):
        assert run_both(function) == "eager"
    assert reason in caplog.text


def test_a_function_that_changes_later_is_found_at_the_next_check(monkeypatch):
    monkeypatch.setattr(captured, "_CHECK_EVERY_CALLS", 8)
    owner = SimpleNamespace(factor=1)
    fast = Captured(lambda x: x * owner.factor, owner, "it", enabled=True)
    assert [fast(torch.ones(())).item() for _ in range(7)] == [1] * 7
    owner.factor = 2
    assert [fast(torch.ones(())).item() for _ in range(3)] == [2] * 3


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda calls: calls.pop(), "its tape gave other results"),
        (lambda calls: calls.pop(0), "its tape gave other results"),  # only the state is wrong
        (lambda calls: calls.append(lambda: 1 / 0), "its tape raised ZeroDivisionError"),
    ],
)
def test_a_tape_that_fails_its_proof_changes_nothing(monkeypatch, caplog, fault, reason):
    def faulty(recording):
        tape = Tape(recording)
        fault(tape._calls)
        return tape

    monkeypatch.setattr(captured, "Tape", faulty)
    assert run_both(lambda o, x: (o.total.add_(x[0]), x * o.rng.normal(3))[1]) == "eager"
    assert reason in caplog.text


@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_gathering_inside_the_update_as_on_a_gpu_changes_no_result(monkeypatch, name, recurrent):
    found = []
    for ahead in (True, False):
        monkeypatch.setattr(
            batches, "Loader", lambda x, on=ahead, **_: Loader(x, prepares_ahead=on)
        )
        run = SmallRun(small_config(name, recurrent, "image"), torch.device("cpu"))
        priorities = [each.values for _ in range(7) for each in run.train()]
        assert run.trainer.path == "tape"
        found.append((run.trainer.state(), priorities))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_gpu_draws_the_same_kinds_of_noise(monkeypatch):
    samples = []
    for is_native in (False, True):
        monkeypatch.setattr(Noise, "is_native", is_native)
        rng, count = Noise(np.random.default_rng(0)), 40_000
        kinds = (rng.uniform, rng.stratified, rng.normal, rng.root_of_normal, rng.gumbel)
        drawn = torch.stack([*(kind(count) for kind in kinds), rng.integers(4, count).float()])
        samples.append(drawn.quantile(torch.tensor([0.05, 0.3, 0.6, 0.9]), dim=1))
    torch.testing.assert_close(*samples, rtol=0, atol=0.05)


def test_a_proof_that_finds_no_memory_leaves_it_eager(monkeypatch, caplog):
    monkeypatch.setattr(captured, "prove", Mock(side_effect=torch.OutOfMemoryError))
    assert run_both(lambda o, x: o.layers(x)) == "eager"
    assert "too much memory" in caplog.text
