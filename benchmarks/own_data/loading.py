"""Times the start of an offline run, with a dataset of the usual size and of ten times that."""

import time

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.data.writer import Episode, Writer
from benchmarks.commands import command, sets

EPISODE_STEPS = 500


def write_noise(folder, steps):
    """Writes random numbers in Hopper's spaces."""
    rng = np.random.default_rng(0)
    writer = Writer(folder, gym.make("Hopper-v5"), EnvSettings(id="Hopper-v5"), "noise")
    for _ in range(steps // EPISODE_STEPS):
        observations = rng.normal(size=(EPISODE_STEPS + 1, 11))
        actions = np.float32(rng.uniform(-1, 1, (EPISODE_STEPS, 3)))
        rewards = rng.normal(size=EPISODE_STEPS)
        writer.add(Episode([*observations], [*actions], [*rewards], [{}] * len(observations)))


def loading(bench, name):
    for steps in (200_000, 2_000_000):
        logs, config = bench.folder / f"noise-{steps}", bench.folder / f"noise-{steps}.yaml"
        write_noise(logs, steps)
        command("init", f"--data={logs}", f"--output={config}")
        began = time.monotonic()
        command("train", config, f"--run-dir={logs}-run", *sets("stop.updates=1"))
        print(f"{steps:,} steps: {time.monotonic() - began:.1f} s for a run of one update")
