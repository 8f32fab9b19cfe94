"""Rainbow's projection and IQN's loss, against slow and plain versions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import apex_zmq
from apex_zmq import algorithms
from apex_zmq.algorithms.iqn import quantile_loss
from apex_zmq.algorithms.rainbow import project
from apex_zmq.algorithms.returns import NStep
from tests.pipeline import (
    loss_of,
    make_actor,
    prepared,
    resolve_config,
    toy,
)

values = st.integers(-9, 9) | st.floats(-9, 9)  # whole numbers often fall on an atom


@given(st.lists(st.tuples(values, st.floats(0, 1)), min_size=2, max_size=9), st.integers(1, 6))
def test_the_projection_is_the_papers(pairs, high):
    low, gap = -2, (high + 2) / (len(pairs) - 1)
    expected = [
        sum(max(0, 1 - abs(min(max(v, low), high) - (low + i * gap)) / gap) * p for v, p in pairs)
        for i in range(len(pairs))
    ]
    found = project(*torch.tensor(pairs, dtype=torch.float64).T, low, high)
    assert found.tolist() == pytest.approx(expected, abs=1e-9)


def test_rainbows_target_is_the_distribution_moved_by_the_return():
    settings = {"name": "rainbow", "atoms": 5, "min_value": 0, "max_value": 4}
    rainbow = algorithms.build(*resolve_config(toy("Script"), {"algorithm": settings}))
    bootstrap = torch.tensor([[0, 0.5, 0, 0, 0.5]] * 2).log()
    target = rainbow.target(NStep(torch.ones(2), torch.tensor([0.5, 0]), None), bootstrap)
    assert target.tolist() == [[0, 0.25, 0.25, 0.5, 0], [0, 1, 0, 0, 0]]
    assert rainbow.q_values(target.log()).tolist() == [2.25, 1]


@given(
    st.lists(st.tuples(values, st.floats(0, 1)), min_size=1, max_size=5),
    st.lists(values, min_size=1, max_size=5),
)
def test_the_quantile_loss_is_the_papers(quantiles, targets):
    expected = 0
    for quantile, fraction in quantiles:
        for target in targets:
            delta = target - quantile
            huber = delta**2 / 2 if abs(delta) <= 1 else abs(delta) - 0.5
            expected += abs(fraction - (delta < 0)) * huber / len(targets)
    quantiles, targets = (torch.tensor(x, dtype=torch.float64) for x in (quantiles, targets))
    assert quantile_loss(*quantiles.T, targets).item() == pytest.approx(expected, abs=1e-9)


def test_each_count_of_quantiles_reaches_its_place():
    settings = {"name": "iqn", "quantiles": 3, "target_quantiles": 5, "acting_quantiles": 7}
    actor, counts = make_actor(resolve_config(toy("Script"), {"algorithm": settings})), []
    iqn = actor._agent.algorithm
    iqn.network.head.register_forward_hook(lambda _, __, found: counts.append(found.shape[-1]))
    actor.step()
    assert counts == [7]
    loss_of(iqn, prepared(resolve_config(toy("Script"), {"algorithm": settings}), 2)[1])
    assert counts == [7, 5, 7, 3]


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(("huber", "tolerance"), [(True, 0.7), (False, 1.5)])
def test_iqn_learns_the_quantiles_of_a_gamble(tmp_path, recurrent, huber, tolerance):
    overrides = {
        "algorithm": {
            "name": "iqn",
            "learning_rate": 3e-3 if huber else [[6_000, 5e-3], [14_000, 3e-4]],
            "huber_loss": huber,
        },
        "network": {"hidden": [32], "recurrent": recurrent},
        "replay": {"warmup_steps": 2000, "beta": 0.4 if huber else 1},
        "stop.updates": 400 if huber else 800,
    }
    if recurrent:
        overrides["algorithm"] |= {"burn_in": 1, "sequence_length": 6}
        overrides["network"]["lstm_size"] = 32
    summary = apex_zmq.train(toy("Gamble"), tmp_path, overrides, serial=True)
    policy = apex_zmq.load_policy(tmp_path, "last")
    iqn = policy._agent.algorithm
    features = iqn.network.step(torch.ones(1, 2), torch.zeros(1), torch.zeros(1, iqn.state_size))[0]
    quantiles = iqn.network.head(features, torch.tensor([0.1, 0.9]))[0, policy.act([1, 1])]
    assert quantiles.tolist() == pytest.approx([0, 10], abs=tolerance)
    assert policy.value([1, 1], 0) == pytest.approx(5, abs=1.5)
    assert summary["mean_q"] == pytest.approx(5, abs=1.5)
