"""What adaptive SAC finds out about a task by itself."""

import numpy as np
import pytest
import torch

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.algorithms import Noise
from apex_zmq.algorithms.adaptive_sac import Windows, first_steps
from apex_zmq.algorithms.exploration import held_noise
from apex_zmq.networks.normalized_layers import NormalizedLayers
from apex_zmq.networks.task_scales import TaskScales
from tests.pipeline import resolve_config


def drift(tmp_path, updates, gamma=0.999, init_from=None, **kwargs):
    """Trains on `Drift`, and returns the run's summary and the scales that it found."""
    config = {
        "env": {"id": "tests.cues:Drift", "kwargs": {"correlation": 0.5, **kwargs}},
        "algorithm": {"name": "adaptive_sac", "gamma": gamma, "learning_rate": 1e-2},
        "network": {"hidden": [16]},
        "replay": {"warmup_steps": 2_000, "samples_per_step": 64},
        "evaluation": {"episodes": 0},
        "stop": {"updates": updates},
    }
    summary = apex_zmq.train(config, tmp_path, serial=True, init_from=init_from)
    saved = load_checkpoint(tmp_path, "last").arrays["network"]
    return summary, {name[7:]: x.item() for name, x in saved.items() if name.startswith("scales.")}


@pytest.mark.parametrize(("correlation", "steps"), [(0.3, 2), (0.8, 3.1), (0.99, 6)])
def test_a_return_lasts_until_half_of_the_correlation_is_gone(tmp_path, correlation, steps):
    _, found = drift(tmp_path, 800, correlation=correlation)
    assert found["return_steps"] == pytest.approx(steps, abs=0.25)


@pytest.mark.parametrize(("falls", "wage"), [(True, 0.0), (False, 2.0)])
def test_it_counts_terminations_and_rewards_but_no_time_limit(tmp_path, falls, wage):
    _, found = drift(tmp_path, 200, falls=falls, lasts=20, wage=wage, prize=1.0)
    assert found["terminations"] == pytest.approx(0.05 * falls, abs=0.01)
    assert found["rewarded_share"] == pytest.approx(1 if wage else 0.05, abs=0.01)


@pytest.mark.parametrize("wage", [1e-6, -1e5])
def test_values_of_any_size_fit_the_atoms_also_past_a_time_limit(tmp_path, wage):
    """An episode pays 5 wages, and the value that bootstraps past its end is 10."""
    summary, found = drift(tmp_path, 2_000, gamma=0.9, wage=wage, lasts=5)
    value = apex_zmq.load_policy(tmp_path).value(np.zeros(3, np.float32))
    assert value / wage == pytest.approx(10, rel=0.1)
    assert found["reward_unit"] == pytest.approx(10 * abs(wage) / 4, rel=0.2)
    assert not any("exploded" in warning for warning in summary["warnings"])


def test_a_run_from_other_weights_fits_its_own_rewards(tmp_path):
    drift(tmp_path / "large", 20, wage=1e3)
    _, found = drift(tmp_path / "small", 20, 0.9, tmp_path / "large", wage=1e-3)
    assert found["reward_unit"] == pytest.approx(10 * 1e-3 / 4, rel=0.01)
    config = {"env.id": "tests.cues:Drift", "env.kwargs.correlation": 0.5, "network.hidden": [16]}
    config["algorithm"] = {"name": "adaptive_sac", "normalize_observations": False}
    with pytest.raises(apex_zmq.ConfigError, match=r"need algorithm\.normalize_observations=true"):
        apex_zmq.train(config, tmp_path / "raw", serial=True, init_from=tmp_path / "large")


def test_a_sampled_action_is_a_fresh_draw_even_where_actors_hold_their_noise(tmp_path):
    _, found = drift(tmp_path, 5, wage=-1.0)
    policy = apex_zmq.load_policy(tmp_path)
    actions = {policy.act(np.zeros(3, np.float32), sample=True).item() for _ in range(40)}
    assert (found["rewarded_share"], len(actions)) == (0, 40)


def test_a_layer_with_no_active_input_gives_numbers():
    torch.manual_seed(0)
    assert NormalizedLayers(8, (3, 2, 2, 1))(torch.randn(500, 3)).isfinite().all()


def scales_with(**values):
    scales = TaskScales(6)
    for name, value in values.items():
        getattr(scales, name).fill_(value)
    return scales


@pytest.mark.parametrize(
    ("found", "most", "horizon"),
    [
        ({"return_steps": 2, "terminations": 0}, 1, 100),
        ({"return_steps": 2, "terminations": 1e-4}, 1, 50),
        ({"return_steps": 4, "terminations": 0.5}, 1, 48),
        ({"return_steps": 4, "terminations": 0.5, "updates": 60_000}, 1, 192),
        ({"return_steps": 6, "updates": 60_000}, 0.9, 10),
    ],
)
def test_the_horizon_follows_the_task_and_the_updates_up_to_gamma(found, most, horizon):
    assert 1 / (1 - scales_with(**found).discount(most).item()) == pytest.approx(horizon, rel=1e-3)


@pytest.mark.parametrize(("largest", "unit"), [(5, 10.025), (3, 10), (1, 9.998)])
def test_the_reward_unit_moves_slowly_and_within_what_the_rewards_allow(largest, unit):
    for least, most in ((1, 100), (10, 10)):
        scales = scales_with(reward_unit=10, largest_reward=4 * least, value_bound=4 * most)
        scales.fit_values(torch.tensor(float(largest)))
        assert scales.reward_unit.item() == pytest.approx(np.clip(unit, least, most))


@pytest.mark.parametrize(
    ("found", "hold", "least"),
    [
        ({"rewarded_share": 0.6}, 1, 0),
        ({"rewarded_share": 0}, 100, 1),
        ({"rewarded_share": 0, "updates": 12_000}, 100, 0.25),
    ],
)
def test_noise_is_long_and_wide_only_where_rewards_are_rare(found, hold, least):
    scales = scales_with(**found)
    assert (scales.longest_hold.item(), scales.least_noise.item()) == (hold, least)


@pytest.mark.parametrize(("longest", "mean_length"), [(1, 1), (4, 1 + 1 / 2 + 1 / 3 + 1 / 4)])
def test_held_noise_is_standard_normal_and_lasts_as_long_as_it_should(longest, mean_length):
    memory, rng, noises = torch.zeros(100, 3), Noise(np.random.default_rng(0)), []
    for _ in range(300):
        noise, memory = held_noise(memory, torch.tensor([float(longest)]), rng)
        noises.append(noise)
    noises = torch.stack(noises)
    assert (noises.mean().item(), noises.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert 1 / (noises.diff(dim=0) != 0).float().mean() == pytest.approx(mean_length, rel=0.03)


def test_a_fraction_of_a_step_lengthens_that_share_of_the_returns():
    ahead = torch.ones(100, 4), torch.full((100,), 4), torch.zeros(100)
    batch = Windows(None, None, None, *ahead, None, None)
    steps = first_steps(batch, torch.tensor([2.3]), torch.tensor([0.5])).steps
    assert steps.bincount().tolist() == pytest.approx([0, 0, 70, 30], abs=1)


def test_a_rare_event_is_not_magnified_and_a_usual_reading_is_standardized():
    config = {"env.id": "Pendulum-v1", "algorithm.name": "adaptive_sac"}
    network = algorithms.build(*resolve_config(config)).network
    observations = torch.randn(5_000, 3, generator=torch.manual_seed(0)) * 1e-4 + 1e-3
    observations[:, 1], observations[:, 2] = 7, torch.arange(5_000) % 100 == 0
    network.absorb(network.measure_observations(observations))
    network.absorb_sizes(network.measure_sizes(observations))
    usual, constant, rare = network.normalize(observations).T
    assert (usual.mean().item(), usual.std().item()) == pytest.approx((0, 1), abs=0.02)
    assert (constant.abs().max().item(), rare.max().item()) == pytest.approx((0, 2.5), abs=0.05)


@pytest.mark.parametrize(("stack", "gain"), [(1, 1), (2, 2), (9, 4)])
def test_the_critics_see_the_action_scaled_up_among_many_observed_numbers(stack, gain):
    config = {"env.id": "Pendulum-v1", "env.frame_stack": stack, "algorithm.name": "adaptive_sac"}
    critics = algorithms.build(*resolve_config(config)).network.critics
    features, action = torch.ones(1, 3 * stack), torch.full((1, 1), 0.5)
    expected = critics.layers(torch.cat([features, gain * action], dim=1))
    assert torch.equal(critics(features, action), expected)
