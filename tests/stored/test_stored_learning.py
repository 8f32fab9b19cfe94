"""Runs of config version 2 go on learning as they did. The folders are never regenerated.

    v2-sac-gauges         normalized float64 readings, one of which barely moves; one action bound
    v2-sac-large-reading  the same, with that reading near 100,000
    v2-ppo-normalized     the same readings, with normalized returns too
    v2-iqn                the quantile Huber loss, which then had no key

They are in `recorded.json`, so `test_stored.py` checks that they act and score as they did.
"""

import numpy as np
import pytest

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from tests.stored.test_stored import unpacked


def resumed(name, folder):
    run_dir = unpacked(name, folder)
    overrides = {"stop.updates": 10, "evaluation.episodes": 0}
    apex_zmq.train(None, run_dir, overrides, serial=True, resume=True)
    saved = load_checkpoint(run_dir, "last")
    assert saved.counters["updates"] == 10
    return saved


def test_iqn_resumes_with_the_huber_loss_and_its_importance_weights(tmp_path):
    config = resumed("v2-iqn", tmp_path).config
    assert (config.algorithm.huber_loss, config.replay.beta) == (True, 0.4)


@pytest.mark.parametrize("name", ["v2-sac-gauges", "v2-ppo-normalized"])
def test_a_reading_that_barely_moves_keeps_its_origin_and_its_scale(tmp_path, name):
    saved = resumed(name, tmp_path)
    weights = saved.arrays["network"]
    assert weights["observations.mean"][1] == pytest.approx(100)
    assert np.sqrt(weights["observations.variance"][1]) < 2e-4
    assert weights["observations.least_std"] == pytest.approx([1e-3])


def test_sac_resumes_with_its_importance_weights_and_uncentred_actions(tmp_path):
    saved = resumed("v2-sac-gauges", tmp_path)
    assert saved.config.replay.beta == 0.4
    assert [saved.arrays[group]["critics.action_middle"] for group in ("network", "target")] == [
        0,
        0,
    ]
