"""The limit for IMPALA on Pong: the emulator, inference and one training pass, each alone."""

import time

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.learner.trainer import Trainer
from apex_zmq.system.memory import keep_freed_memory
from apex_zmq.system.resources import usable_cores
from tests.pipeline import every_item, make_actor, play, resolve_config, step_all


def seconds_each(function, steps):
    function()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < 2:
        function()
        calls += 1
    return (time.perf_counter() - began) / (calls * steps)


def parts(overrides):
    """Seconds for one step, on one core, in the precision that training uses."""
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    resolved = resolve_config("impala/pong", overrides)
    count, size = resolved.config.actors.envs, resolved.config.learner.batch_size
    envs, rng = resolved.environments(count), np.random.default_rng(0)
    envs.reset(seed=0)
    trainer = Trainer(algorithms.build(*resolved), torch.device("cpu"))
    batch = every_item(resolved, play(make_actor(resolved, size), trainer.algorithm.window.trained))
    rollouts = trainer.prepare(batch)
    frames = rollouts.observation.flatten(0, 1)[:count, None].contiguous()
    first, state = torch.zeros(count, 1, dtype=torch.bool), torch.zeros(count, 0)
    return {
        "emulator": seconds_each(lambda: step_all(envs, rng.integers(6, size=count)), count),
        "inference": seconds_each(
            torch.inference_mode()(lambda: trainer.network(frames, first, state)), count
        ),
        "training": seconds_each(lambda: [*trainer.train(rollouts)], rollouts.weight.numel()),
    }


def steps_per_second(seconds):
    return usable_cores() / sum(seconds.values())
