"""Nested observations, action masks and every kind of torso, through each algorithm."""

import copy

import pytest
import torch

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.networks import observation_ops
from tests.pipeline import (
    is_discrete,
    loss_of,
    prepared,
    resolve_config,
)


def panel(algorithm, **kwargs):
    kwargs = kwargs if is_discrete(algorithm) else {"actions": "Box", "source": "none", **kwargs}
    return {"env": {"id": "tests.toys:Panel", "kwargs": kwargs}, "algorithm": {"name": algorithm}}


@pytest.mark.parametrize("algorithm", [*filter(is_discrete, ALGORITHMS)])
def test_it_learns_from_an_image_and_a_vector_and_takes_no_masked_action(tmp_path, algorithm):
    overrides = {
        "algorithm": {"learning_rate": 3e-3, "gamma": 0.5},
        "network": {"convolutions": [[8, 4, 1]], "hidden": [32]},
        "evaluation.every_steps": 500,
        "stop": {"eval_return": 3, "env_steps": 60_000},
    }
    if ALGORITHMS[algorithm].flow == "prioritized":
        overrides["replay.warmup_steps"] = 500
    summary = apex_zmq.train(panel(algorithm), tmp_path, overrides, serial=True)
    assert summary["stop_reason"] == "eval_return"


@pytest.mark.parametrize("algorithm", ["apex", "r2d2"])
@pytest.mark.parametrize("double", [True, False])
def test_a_masked_actions_value_never_enters_a_target(algorithm, double):
    resolved = resolve_config(
        panel(algorithm, steps=99), {"algorithm.double": double, "env.frame_stack": 2}
    )
    learner, batch = prepared(resolved, 60)
    allowed = batch.next_allowed(resolved.spaces.observation)
    if algorithm == "r2d2":  # each return ends five rows on
        at_bootstrap = batch.inputs.observation[:1, 15:]
        assert torch.equal(
            allowed[:1], observation_ops.allowed(at_bootstrap, resolved.spaces.observation)
        )
    assert (allowed.sum(-1) == 4).all()
    target = copy.deepcopy(learner.network)
    plain = loss_of(learner, batch, target).total
    target.head.register_forward_hook(lambda _, __, found: found + 100 * ~allowed[..., None])
    assert loss_of(learner, batch, target).total == plain


def test_masks_hold_in_each_part_of_an_action_and_under_normalisation(tmp_path):
    overrides = {"algorithm.normalize_observations": True, "env.frame_stack": 2, "stop.updates": 9}
    config = panel("appo", actions="MultiDiscrete", source="info")
    assert (
        0 < apex_zmq.train(config, tmp_path, overrides, serial=True)["entropy"] < 2.08
    )  # ln(4 x 2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("torso", ["resnet", "tests.torsos:Everything"])
def test_every_algorithm_trains_any_torso(tmp_path, algorithm, torso):
    overrides = {
        "network.torso": torso,
        "stop.updates": 2,
        "actors.envs": 2,
        "evaluation.episodes": 2,
    }
    if ALGORITHMS[algorithm].flow == "prioritized":
        overrides |= {"replay.warmup_steps": 50, "learner.batch_size": 4}
    apex_zmq.train(panel(algorithm), tmp_path, overrides, serial=True)
    observation = apex_zmq.make_env(tmp_path).reset(seed=0)[0]
    trained, initial = (
        apex_zmq.load_policy(tmp_path / f"checkpoints/{name}.safetensors")
        for name in ("last", "previous")
    )
    assert trained.value(observation) == trained.value(observation) != initial.value(observation)
