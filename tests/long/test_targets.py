"""Shipped configs reach their targets through the separate processes. Run by `make test-long`."""

import pytest

from tests.processes import read_summary

pytestmark = [pytest.mark.long, pytest.mark.timeout(4 * 3600)]

# The config, its seeds, and the least mean that fresh episodes must then have.
TARGETS = [
    *((f"{algorithm}/cartpole", 5, 400) for algorithm in ("impala", "appo", "a3c")),
    ("apex/cartpole", 5, 450),
    *((f"{algorithm}/cartpole", 3, 400) for algorithm in ("rainbow", "iqn", "r2d2")),
    ("apex/pong", 2, 17),
    ("rainbow/pong", 1, 17),
    ("dpg/pendulum", 3, -300),
    ("dpg/halfcheetah", 1, 2500),
    ("appo/pong", 1, 17),
    ("appo/pendulum", 1, -350),
    ("impala/minigrid", 1, 0.8),
]


@pytest.mark.parametrize(
    ("config", "seed", "least"),
    [(config, seed, least) for config, seeds, least in TARGETS for seed in range(seeds)],
)
def test_it_reaches_its_target(shell, tmp_path, config, seed, least):
    shell("train", config, "--run-dir=run", f"--set=seed={seed}").expect(0, 4 * 3600)
    assert read_summary(tmp_path / "run")["stop_reason"] == "eval_return"
    assert shell("evaluate", "run", "--episodes=10", "--json").json()["mean"] >= least
