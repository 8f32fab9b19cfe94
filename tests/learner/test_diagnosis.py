"""The metrics that say why a run does not learn."""

import numpy as np
import pytest
import torch

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.algorithms.diagnosis import Diagnosis, note_gradients, note_values
from apex_zmq.spaces.actions import saturated_share
from tests.launch.test_held_out import evaluate
from tests.pipeline import is_discrete, quick_config, resolve_config
from tests.report.test_report import data


def test_the_norm_is_that_of_all_optimizers_gradients():
    with Diagnosis() as diagnosis:
        note_gradients([torch.tensor([3.0]), torch.tensor([[0.0, 4.0]])])
        note_gradients([torch.tensor([12.0])])
    note_gradients([torch.tensor([99.0])])  # nobody watches
    assert diagnosis.results() == {"gradient_norm": 13}


def test_the_explained_variance_leaves_final_observations_out():
    values, targets = np.random.default_rng(0).normal(size=(2, 4, 5))
    is_step = np.arange(20).reshape(4, 5) % 3 > 0
    with Diagnosis() as diagnosis:
        note_values(*map(torch.tensor, (values, values + targets, is_step)))
    expected = 1 - targets[is_step].var() / (values + targets)[is_step].var()
    assert diagnosis.results()["explained_variance"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "unit_axes"), [((9, 4), [1]), ((9, 4, 3, 5), [1]), ((2, 9, 2), [0, 2])]
)
def test_a_unit_is_dead_if_no_input_of_the_batch_reaches_it(shape, unit_axes):
    inputs = -torch.ones(shape)
    inputs[(0,) * len(shape)] = 1  # wakes one of the four units
    with Diagnosis() as diagnosis:
        torch.nn.ReLU()(inputs.requires_grad_())
        (-torch.ones(shape)).relu_()  # as in a target network
    assert np.prod([shape[axis] for axis in unit_axes]) == 4
    assert diagnosis.results() == {"dead_units": 0.75}


def test_only_actions_at_a_bound_are_saturated():
    box = resolve_config("sac/pendulum").spaces.action
    assert saturated_share(box, np.array([[[-1.0], [0.995], [1.7], [0.9]]])) == 0.75
    assert saturated_share(resolve_config("apex/cartpole").spaces.action, np.zeros((1, 4))) is None


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_reports_them(tmp_path, name):
    overrides = {"stop.updates": 12, "evaluation.episodes": 0}
    overrides |= {"replay.warmup_steps": 200} if ALGORITHMS[name].is_off_policy() else {}
    summary = apex_zmq.train(quick_config(name), tmp_path, overrides, serial=True)
    assert summary["gradient_norm"] > 0
    assert (summary["saturated_actions"] is None) == is_discrete(name)
    if name != "a3c":
        assert summary["explained_variance"] <= 1
        assert 0 <= summary["dead_units"] < 1


def test_random_plays_return_stands_beside_the_policys(shell, tmp_path):
    run = tmp_path / "run"
    summary = apex_zmq.train("apex/cartpole", run, {"stop.updates": 20}, serial=True)
    assert 15 < summary["random_return"] < 30  # a pole falls after 22 random steps on average
    assert 15 < evaluate(run, "--episodes=100")["random_return"] < 30
    assert data(run)["groups"][0]["random_return"] == summary["random_return"]
    assert "random_return" in shell("status", "--run-dir=run").expect(0).stdout
