import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.networks.recurrent import Lstm


@pytest.mark.parametrize("way", [Lstm.stepwise, Lstm.fused])
@given(st.integers(1, 4), st.integers(2, 9), st.floats(0, 1))
def test_a_sequence_equals_single_rows_that_reset_at_each_episodes_start(way, batch, length, share):
    lstm, first = Lstm(3, 4), torch.rand(batch, length) < share
    features, start = torch.randn(batch, length, 3), torch.randn(batch, 8)
    inputs, rows, state = [features.requires_grad_(), *lstm.parameters()], [], start
    for t in range(length):
        row, state = lstm(features[:, t : t + 1], first[:, t : t + 1], state)
        rows.append(row)
    results = [(torch.cat(rows, dim=1), state), way(lstm, features, first, start)]
    gradients = [torch.autograd.grad(x.square().sum() + s.sum(), inputs) for x, s in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
