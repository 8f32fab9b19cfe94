"""Trains d3rlpy on a recorded dataset: with_d3rlpy.py DATASET iql|td3_bc SECONDS SEED

The settings are those of its own reproduction scripts for D4RL. The time leaves out its start.
"""

import contextlib
import os
import statistics
import sys
import time
from pathlib import Path

import d3rlpy
import minari
import numpy as np

folder, name, seconds, seed = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), int(sys.argv[4])
os.environ["MINARI_DATASETS_PATH"] = str(folder.parent)
with contextlib.redirect_stdout(sys.stderr):
    _, env = d3rlpy.datasets.get_minari(folder.name)
    # That takes each episode's final observation for a step, which shifts all later actions. Its
    # policies then fall at once. So the episodes are joined again here.
    episodes = [*minari.load_dataset(folder.name)]
    names = ("actions", "rewards", "terminations", "truncations")
    columns = [np.concatenate([getattr(each, name) for each in episodes]) for name in names]
    observations = np.concatenate([each.observations[:-1] for each in episodes], dtype=np.float32)
    dataset = d3rlpy.dataset.MDPDataset(observations, *columns)
    d3rlpy.seed(seed)
    scalers = d3rlpy.preprocessing
    config = {
        "iql": d3rlpy.algos.IQLConfig(
            weight_temp=3.0,
            expectile=0.7,
            reward_scaler=scalers.ReturnBasedRewardScaler(multiplier=1000.0),
        ),
        "td3_bc": d3rlpy.algos.TD3PlusBCConfig(
            observation_scaler=scalers.StandardObservationScaler()
        ),
    }[name]
    algorithm, began = config.create(device="cpu:0"), time.monotonic()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in algorithm.fitter(dataset, n_steps=10**7, n_steps_per_epoch=100, **quiet):
        if time.monotonic() - began > seconds:
            break

returns = []
for episode in range(20):
    observation, is_over = env.reset(seed=episode)[0], False
    returns.append(0.0)
    while not is_over:
        observation, reward, *ends, _ = env.step(algorithm.predict(observation[None])[0])
        returns[-1], is_over = returns[-1] + reward, any(ends)
mean = statistics.fmean(returns)
print(f"d3rlpy {name}-{seed}: {algorithm.grad_step:,} updates; fresh episodes return {mean:.1f}")
