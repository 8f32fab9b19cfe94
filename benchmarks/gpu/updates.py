"""Updates from one batch, and acting, each eager and captured."""

import time

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.experience.rows import Step
from tests.gpu.runs import SmallRun
from tests.pipeline import resolve_config

TABLE = {"replay": {"warmup_steps": 1, "samples_per_step": None}}
UPDATES = {
    "apex/cartpole": TABLE,
    "sac/pendulum": TABLE,
    "adaptive_sac/pendulum": TABLE,
    "r2d2/cartpole": TABLE,
    "apex/atari": TABLE | {"learner.batch_size": 128},
    "btr/atari": TABLE,
    "impala/pong": {},
}
ACTING_ENVS = 64


def per_second(work, seconds, wait=lambda: None):
    for _ in range(7):  # by then it has been captured
        work()
    wait()
    began, calls = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        work()
        calls += 1
    wait()
    return calls / (time.monotonic() - began)


def updates(config, device, capture, seconds, sets):
    resolved = resolve_config(config, UPDATES[config] | {"learner.capture": capture} | sets)
    run = SmallRun(resolved, device)
    loaded = run.load()
    with run.trainer.kernels():
        list(run.pipeline.train(loaded))
        loaded, wait = loaded._replace(writes=[]), run.trainer.take_statistics
        rate = per_second(lambda: [*run.pipeline.train(loaded)], seconds, wait)
    return f"{rate:,.1f} ({run.trainer.path})"


def acting(device, capture, seconds):
    resolved, envs = (
        resolve_config("apex/atari", {"learner.capture": capture}),
        np.arange(ACTING_ENVS),
    )
    agent, stored = Agent(resolved, len(envs), device), resolved.spaces.observation.stored
    frames, zeros = np.zeros((len(envs), *stored.shape), stored.dtype), np.zeros(len(envs))
    step = Step(frames, zeros, zeros.astype(np.uint8), envs, np.empty((len(envs), 0)))
    rng = np.random.default_rng(0)
    rate = len(envs) * per_second(lambda: agent.act(step, rng), seconds)
    return f"{rate:,.0f} ({agent._act.path})"
