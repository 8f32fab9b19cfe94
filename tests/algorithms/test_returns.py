import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.algorithms.returns import n_step, rescale, unscale, v_trace
from apex_zmq.experience.rows import FINAL, LIFE_LOST, TERMINATED, TRUNCATED

flags = st.sampled_from([0, 0, 0, TERMINATED, TRUNCATED, FINAL, LIFE_LOST])


@given(st.lists(st.tuples(st.integers(-9, 9), flags), min_size=1, max_size=6), st.floats(0, 1))
def test_n_step_agrees_with_a_loop(rows, gamma):
    total, discount, steps = 0.0, 1.0, 0
    for reward, flag in rows:
        total, discount, steps = total + discount * reward, discount * gamma, steps + 1
        if flag:
            discount *= flag == TRUNCATED
            break
    rewards, row_flags = torch.tensor(rows).T
    result = n_step(rewards.float(), row_flags.to(torch.uint8), gamma)
    assert [float(x) for x in result] == pytest.approx([total, discount, steps], abs=1e-4)


@given(st.floats(-1e6, 1e6, width=32))
def test_rescaling_is_the_papers_and_float32_undoes_it(value):
    expected = math.copysign(math.sqrt(abs(value) + 1) - 1, value) + 1e-3 * value
    scaled = rescale(torch.tensor(value))
    assert scaled.item() == pytest.approx(expected, rel=1e-5, abs=1e-9)
    assert unscale(scaled).item() == pytest.approx(value, rel=1e-5, abs=1e-9)


values = st.floats(-9, 9)
unrolls = st.lists(st.tuples(values, values, flags, st.floats(-2, 2)), min_size=2, max_size=8)


def fast_v_trace(rows, gamma, lambda_):
    value, reward, row_flags, log_ratio = torch.tensor(rows, dtype=torch.float64).T[:, None]
    return v_trace(value, reward, row_flags.to(torch.uint8), log_ratio[:, :-1], gamma, lambda_)


def papers_target(rows, s, gamma, lambda_):
    """Equation 1, over what is left of the episode that row s is in."""
    value, reward, row_flags, log_ratio = zip(*rows, strict=True)
    total = value[s]
    for t in range(s, len(rows) - 1):
        if row_flags[t] & FINAL:
            break
        ends = row_flags[t + 1] & (TERMINATED | LIFE_LOST)
        delta = reward[t + 1] + (0 if ends else gamma * value[t + 1]) - value[t]
        trace = math.prod(lambda_ * min(1, math.exp(log_ratio[i])) for i in range(s, t))
        total += gamma ** (t - s) * trace * min(1, math.exp(log_ratio[t])) * delta
        if ends:
            break
    return total


@given(unrolls, st.floats(0, 1), st.floats(0, 1))
def test_v_trace_targets_agree_with_the_papers_sum(rows, gamma, lambda_):
    expected = [papers_target(rows, s, gamma, lambda_) for s in range(len(rows) - 1)]
    assert fast_v_trace(rows, gamma, lambda_).target[0].tolist() == pytest.approx(
        expected, abs=1e-4
    )


@given(unrolls, st.floats(0, 1))
def test_v_trace_advantages_are_the_papers(rows, gamma):
    """rho (r + gamma v[s + 1] - V[s]), from section 4.2."""
    found = fast_v_trace(rows, gamma, 1).advantage[0].tolist()
    for s, ((value, _, flag, log_ratio), (_, reward, next_flag, _)) in enumerate(pairwise(rows)):
        onward = 0 if next_flag & (TERMINATED | LIFE_LOST) else papers_target(rows, s + 1, gamma, 1)
        expected = min(1, math.exp(log_ratio)) * (reward + gamma * onward - value)
        assert found[s] == pytest.approx(0 if flag & FINAL else expected, abs=1e-4)


@given(st.lists(st.tuples(values, values), min_size=2, max_size=8), st.floats(0, 1))
def test_on_policy_the_advantage_is_gae(rows, lambda_):
    deltas = [reward + 0.9 * after - before for (before, _), (after, reward) in pairwise(rows)]
    gae = sum((0.9 * lambda_) ** k * delta for k, delta in enumerate(deltas))
    found = fast_v_trace([(*row, 0, 0) for row in rows], 0.9, lambda_).advantage[0, 0]
    assert found.item() == pytest.approx(gae, abs=1e-4)
