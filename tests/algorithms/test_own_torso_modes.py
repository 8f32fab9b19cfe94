"""What is frozen in a user's torso stays so, and what is not is learnt, BatchNorm included."""

import numpy as np
import pytest

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.acting.policy import load_to_act
from apex_zmq.algorithms import ALGORITHMS
from tests.pipeline import (
    context_of,
    every_item,
    make_actor,
    parameters_of,
    play,
    resolve_config,
    toy,
    toy_for,
)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_tensor_of_a_frozen_part_changes(tmp_path, name):
    """The torso itself raises if any role, or a target network, runs that part in training mode."""
    overrides = {"algorithm.name": name, "network.torso": "tests.torsos:PartlyFrozen"}
    overrides |= {"stop.updates": 4, "actors.envs": 2, "evaluation.episodes": 1}
    if ALGORITHMS[name].flow == "prioritized":
        overrides |= {"replay.warmup_steps": 50, "algorithm.target_every_updates": 2}
    apex_zmq.train(toy_for(name, "Script"), tmp_path, overrides, serial=True)
    initial = load_to_act(tmp_path / "checkpoints/previous.safetensors", "last")
    assert initial.counters["updates"] == 0
    trained = load_to_act(tmp_path, "last").arrays
    for group in trained.keys() - {"optimizer"}:
        before = initial.arrays[group]
        changed = {key for key, array in trained[group].items() if (array != before[key]).any()}
        assert not any(".encoder." in key for key in changed)
        learnt = {key for key in before if key.endswith(("adapter.0.weight", "1.running_mean"))}
        if name.endswith("sac") and group == "target":  # only its critics have a target
            learnt = {key for key in learnt if key.startswith("critics.")}
        assert {key for key in learnt if ".adapter." in key} <= changed


def test_a3c_learns_what_needs_batch_norms_statistics(tmp_path):
    config = {
        "env": {"id": "tests.cues:Barometer"},
        "algorithm": {"name": "a3c", "learning_rate": 5e-3, "unroll_length": 4},
        "network": {"torso": "tests.torsos:InputNormed"},
        "actors": {"count": 2},
        "evaluation": {"every_steps": 500, "episodes": 32},
        "stop": {"eval_return": 1, "updates": 600},
    }
    assert apex_zmq.train(config, tmp_path, serial=True)["stop_reason"] == "eval_return"
    saved = load_to_act(tmp_path, "best").arrays["network"]
    assert saved["torso.own.module.0.running_mean"] == pytest.approx(1013.05, abs=0.05)


def test_the_statistics_of_many_a3c_actors_do_not_overshoot():
    """Forty gradients from the same weights arrive one after another, and each actor saw ones."""
    overrides = {"algorithm.name": "a3c", "network.torso": "tests.torsos:InputNormed"}
    resolved = resolve_config(toy("Script", numbered=False), overrides)
    learner, actor = algorithms.build(*resolved), make_actor(resolved)
    actor.load(parameters_of(learner))
    sent = every_item(resolved, play(actor, 20))
    for _ in range(40):
        learner.update(sent, context_of(learner))
    norm = learner.network.torso.own.module[0]
    np.testing.assert_allclose([norm.running_mean, norm.running_var], [[0.1] * 2, [0.9] * 2], 1e-6)
    assert not actor._agent.algorithm.network.training
