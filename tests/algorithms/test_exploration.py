import numpy as np
import pytest
import torch

from apex_zmq.algorithms.exploration import (
    PINK_SOURCES,
    action_noise,
    chance_of_a_repeat,
    repeat_random_actions,
)
from tests.pipeline import exploring


def test_pink_noise_has_a_deviation_of_one_and_a_spectrum_of_one_over_f():
    rng, memory, rows = exploring([]).rng, torch.zeros(200, PINK_SOURCES), []
    for _ in range(512):
        noise, memory = action_noise(memory, 1, rng)
        rows.append(noise[:, 0].numpy())
    assert [np.std(rows[0]), np.std(rows)] == pytest.approx([1, 1], abs=0.15)
    power = (abs(np.fft.rfft(rows, axis=0)) ** 2).mean(1)[1:100]
    assert np.polyfit(np.log(np.arange(1, 100)), np.log(power), 1)[0] == pytest.approx(-1, abs=0.15)


def test_a_random_action_lasts_k_steps_with_probability_one_over_k_or_until_it_is_masked():
    rng, count = exploring([]).rng, 20_000
    ones, no = torch.ones(count, dtype=torch.int64), torch.zeros(count, dtype=torch.bool)
    _, memory = repeat_random_actions(ones, ~no, None, torch.zeros(count, 2), rng)
    for k in (2, 3, 4):
        action, memory = repeat_random_actions(0 * ones, no, None, memory, rng)
        assert action.float().mean().item() == pytest.approx(1 / k, abs=0.015)
    allowed = torch.tensor([[True, False]] * count)
    assert not repeat_random_actions(0 * ones, no, allowed, memory, rng)[0].any()


@pytest.mark.parametrize("epsilon", [0.05, 0.4, 1])
def test_with_repeats_epsilon_is_still_the_share_of_random_actions(epsilon):
    rng, memory, shares = exploring([]).rng, torch.zeros(2000, 2), []
    for _ in range(400):
        explores = rng.uniform(2000) < chance_of_a_repeat(np.float32(epsilon))
        action, memory = repeat_random_actions(explores.long(), explores, None, memory, rng)
        shares.append(action.float().mean().item())
    assert np.mean(shares[200:]) == pytest.approx(epsilon, rel=0.1)
