import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.algorithms.returns import n_step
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
