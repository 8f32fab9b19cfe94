import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.replay.sum_tree import SumTree


@given(st.integers(1, 5000), st.integers(0, 99))
def test_it_agrees_with_a_running_sum(slots, seed):
    rng, tree, weights = np.random.default_rng(seed), SumTree(slots), np.zeros(slots)
    for low in (0, 0, 1):
        changed = rng.permutation(slots)[: rng.integers(1, slots + 1)]
        weights[changed] = rng.integers(low, 4, len(changed))
        tree.set(changed, weights[changed])
    targets = rng.integers(weights.sum(), size=200) + rng.choice([0, 0.5], 200)
    assert tree.total == weights.sum()
    assert tree.sum_before(changed[0]) == weights[: changed[0]].sum()
    expected = np.searchsorted(weights.cumsum(), targets, side="right")
    np.testing.assert_array_equal(tree.find(targets), expected)


def test_millions_of_updates_leave_no_drift_and_draw_no_empty_slot():
    rng, tree, used = np.random.default_rng(0), SumTree(3000), np.arange(0, 2900, 3)
    for _ in range(2000):
        tree.set(rng.choice(used, 1024), 10 ** rng.uniform(-8, 8, 1024))
        targets = np.append(rng.random(16), [0, 1]) * tree.total
        assert (tree.get(tree.find(targets)) > 0).all()
    assert tree.total == pytest.approx(math.fsum(tree.get(used)), rel=1e-14)
    tree.set(used, 1e-8)
    assert tree.total == pytest.approx(len(used) * 1e-8, rel=1e-14)
