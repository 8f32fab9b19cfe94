"""Shipped configs reach their targets through the separate processes. Run by `make test-long`."""

import pytest

from tests.processes import read_metrics, read_summary

pytestmark = [pytest.mark.long, pytest.mark.timeout(4 * 3600)]

# The config, its seeds, and the least mean that fresh episodes must then have.
TARGETS = [
    *((f"{algorithm}/cartpole", 5, 400) for algorithm in ("impala", "appo", "a3c")),
    ("apex/cartpole", 5, 450),
    *((f"{algorithm}/cartpole", 3, 400) for algorithm in ("rainbow", "iqn", "r2d2")),
    ("apex/pong", 1, 17),
    ("apex/arcade", 3, 17),
    *((f"{algorithm}/arcade", 1, 17) for algorithm in ("rainbow", "r2d2", "impala", "a3c")),
    ("iqn/pong", 1, 17),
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


@pytest.mark.parametrize(
    ("config", "recurrent"),
    [("r2d2/cartpole", True), ("iqn/cartpole-lstm", True), ("apex/cartpole", False)],
)
def test_cartpole_without_velocities_takes_memory(shell, tmp_path, config, recurrent):
    hidden = ["--set=env.id=tests.toys:Positions-v0", "--set=stop.eval_return=400"]
    shell("train", config, "--run-dir=run", *hidden).expect(0, 3600)
    assert (read_summary(tmp_path / "run")["stop_reason"] == "eval_return") == recurrent


@pytest.mark.parametrize("game", ["Boxing", "Breakout"])
def test_the_settings_that_learn_pong_learn_other_games(shell, tmp_path, game):
    sets = [f"env.id=ALE/{game}-v5", "stop.eval_return=30", "stop.env_steps=1e6"]
    shell("train", "apex/arcade", "--run-dir=run", *(f"--set={s}" for s in sets)).expect(0, 7200)
    assert read_summary(tmp_path / "run")["stop_reason"] == "eval_return"


@pytest.mark.parametrize("algorithm", ["rainbow", "r2d2", "impala", "a3c"])
def test_the_other_pong_configs_rise(shell, tmp_path, algorithm):
    shell("train", f"{algorithm}/pong", "--run-dir=run", "--set=stop.eval_return=-10").expect(
        0, 3600
    )
    assert max(line["eval_return"] or -21 for line in read_metrics(tmp_path / "run")) >= -10
