"""`algorithm.normalize_observations`, for every algorithm."""

import numpy as np
import pytest
import torch

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.acting.policy import load_to_act
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.learner.trainer import Trainer
from tests.pipeline import (
    begin,
    every_item,
    is_discrete,
    loss_of,
    make_actor,
    parameters_of,
    play,
    resolve_config,
    toy,
    toy_for,
    train_on,
)

CPU = torch.device("cpu")


def barometer(name, normalized):
    config = {
        "env": {"id": "tests.cues:Barometer", "kwargs": {"continuous": not is_discrete(name)}},
        "algorithm": {"name": name, "normalize_observations": normalized, "learning_rate": 5e-3},
        "network": {"hidden": [16]},
        "evaluation": {"every_steps": 200, "episodes": 32},
        "stop": {"eval_return": 0.95, "updates": 150},
    }
    if ALGORITHMS[name].flow == "prioritized":
        config |= {"replay": {"warmup_steps": 200}, "learner": {"batch_size": 32}}
    if name == "sac":
        config["algorithm"]["initial_temperature"] = 0.01
    if name == "adaptive_sac":  # its greedy policy is an average over 300 updates
        config["stop"] = {"eval_return": 0.98, "updates": 4_000}
        config["algorithm"]["target_entropy"] = -4  # the best actions are at the bounds
    if name == "r2d2":
        config["algorithm"] |= {"burn_in": 1, "sequence_length": 2}
    return config


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_from_a_large_reading_and_saves_the_statistics(tmp_path, name):
    summary = apex_zmq.train(barometer(name, True), tmp_path, serial=True)
    assert summary["stop_reason"] == "eval_return"
    policy = apex_zmq.load_policy(tmp_path)
    low, high = (np.ravel(policy.act([reading], 0))[0] for reading in (1013, 1013.1))
    assert (low < 0.1, high > 0.9) == (True, True)
    saved = load_to_act(tmp_path, "last").arrays["network"]
    assert saved["observations.mean"] == pytest.approx(1013.05, abs=0.03)
    assert saved["observations.variance"] ** 0.5 == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("name", ["apex", "dpg"])
def test_that_reading_is_not_learnt_without_it(tmp_path, name):
    assert apex_zmq.train(barometer(name, False), tmp_path, serial=True)["eval_return"] < 0.8


@pytest.mark.parametrize("name", ["apex", "dpg", "r2d2"])
def test_the_statistics_are_those_of_the_trained_steps(name):
    """Final observations and burn-in rows do not count. An observation ends with the step."""
    settings = {"name": name, "normalize_observations": True}
    if name == "r2d2":
        settings |= {"burn_in": 3, "sequence_length": 4, "sequence_stride": 4}
    resolved = resolve_config(toy_for(name, "Script"), {"algorithm": settings})
    trainer = Trainer(algorithms.build(*resolved), CPU)
    train_on(trainer, (every_item(resolved, play(make_actor(resolved), 40))))
    found = trainer.state()["network"]
    assert found["observations.count"] == 30
    assert found["observations.mean"] == pytest.approx([4.5, 1])
    assert found["observations.variance"] == pytest.approx([8.25, 2 / 3])


@pytest.mark.parametrize("name", ["apex", "dpg", "r2d2"])
def test_the_actors_and_the_learner_scale_nested_and_masked_observations_alike(name):
    kwargs = {} if is_discrete(name) else {"actions": "Box", "source": "none"}
    settings = {"name": name, "normalize_observations": True}
    env = {"id": "tests.toys:Panel", "kwargs": kwargs, "frame_stack": 2}
    overrides = {"network.convolutions": [[4, 3, 1]], "learner.mixed_precision": False}
    resolved = resolve_config({"env": env, "algorithm": settings}, overrides)
    learner, actor = algorithms.build(*resolved), make_actor(resolved, 2)
    learner.network.observations.mean.uniform_(-2, 2)  # so that a mask's zeros do not stay 0
    learner.network.observations.variance.uniform_(1, 9)
    actor.load(parameters_of(learner))
    chunks = play(actor, 60)  # the environment refuses a masked action
    initial = np.concatenate([c.items["priority"][c.items["steps"] > 0] for c in chunks])
    with torch.no_grad():
        loss = loss_of(learner, begin(learner, every_item(resolved, chunks)))
    np.testing.assert_allclose(loss.priorities, initial, atol=1e-4)


def test_no_background_is_taken_from_images_that_are_not_normalized_yet():
    network = {"convolutions": [[4, 3, 1]], "subtract_background": True}
    resolved = resolve_config(
        toy("Noise"), {"algorithm.normalize_observations": True, "network": network}
    )
    trainer = Trainer(algorithms.build(*resolved), CPU)
    train_on(trainer, (every_item(resolved, play(make_actor(resolved), 40))))
    found = trainer.state()["network"]
    assert found["observations.mean"].mean() == pytest.approx(127.5, abs=5)
    assert not found["torso.convolutions.shift"].any()
