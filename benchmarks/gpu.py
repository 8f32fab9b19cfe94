"""What a device gives: python -m benchmarks.gpu --device cuda"""

import time

import click
import numpy as np
import torch

from apex_zmq.agent import Agent, Exploring
from apex_zmq.experience.rows import Step
from apex_zmq.system.devices import pick_device
from apex_zmq.system.memory import keep_freed_memory
from benchmarks import scale
from tests.gpu.runs import SmallRun
from tests.pipeline import resolve_config

TABLE = {"replay": {"warmup_steps": 1, "samples_per_step": None}}
UPDATES = {
    "apex/cartpole": TABLE,
    "sac/pendulum": TABLE,
    "r2d2/cartpole": TABLE,
    "apex/atari": TABLE | {"learner.batch_size": 128},
    "impala/pong": {},
}
ACTING_ENVS = 64


def per_second(work, seconds, wait=lambda: None):
    for _ in range(6):  # by then it has been captured
        work()
    wait()
    began, calls = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        work()
        calls += 1
    wait()
    return calls / (time.monotonic() - began)


def updates(config, device, capture, seconds):
    run = SmallRun(resolve_config(config, UPDATES[config] | {"learner.capture": capture}), device)
    loaded = run.load()
    rate = per_second(lambda: [*run.pipeline.train(loaded)], seconds, run.trainer.take_statistics)
    return f"{rate:,.1f} ({run.trainer.path})"


def acting(device, seconds):
    resolved, envs = resolve_config("apex/atari"), np.arange(ACTING_ENVS)
    agent, stored = Agent(resolved, len(envs), device), resolved.spaces.observation.stored
    frames, zeros = np.zeros((len(envs), *stored.shape), stored.dtype), np.zeros(len(envs))
    step = Step(frames, zeros, zeros.astype(np.uint8), envs, np.empty((len(envs), 0)))
    exploring = Exploring(np.random.default_rng(0))
    return len(envs) * per_second(lambda: agent.decide(step, exploring), seconds)


@click.command(help=__doc__)
@click.option("--device", "name", default="auto", show_default=True)
@click.option("--seconds", default=5, show_default=True, help="For each figure.")
def main(name, seconds):
    keep_freed_memory()
    torch.set_num_threads(1)
    device = pick_device(name)
    for config in UPDATES:
        rates = " and ".join(updates(config, device, on, seconds) for on in (False, True))
        print(f"{config} on {device}, updates a second from one batch: {rates}", flush=True)
    for each in dict.fromkeys([torch.device("cpu"), device]):
        print(f"the Nature network on {each}: {acting(each, seconds):,.0f} actions a second")
    for capture in (False, True):
        scale.learner.callback(threads=4, seconds=seconds, device=name, capture=capture)


if __name__ == "__main__":
    main()
