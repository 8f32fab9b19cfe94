"""The way from an environment to a batch, in one process."""

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.actor.actor import Actor
from apex_zmq.algorithms import Exploration, Noise, UpdateContext
from apex_zmq.algorithms.schedules import ScheduleValues
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import ReplaySettings
from apex_zmq.networks.weights import snapshot, to_arrays
from apex_zmq.replay.prioritized import PrioritizedTable
from apex_zmq.replay.queue import QueueTable
from apex_zmq.resolve import resolve
from apex_zmq.transport.records import ActorAssignment, Parameters


def toy(name, **kwargs):
    return {"env": {"id": f"tests.toys:{name}-v0", "kwargs": kwargs}}


def simulator(name, **kwargs):
    return {"env": {"id": f"tests.simulators:{name}", "kwargs": kwargs}}


def toy_for(algorithm, name, **kwargs):
    """With continuous actions, if the algorithm has no others."""
    return toy(name, **kwargs) if is_discrete(algorithm) else toy(name, continuous=True, **kwargs)


def is_discrete(algorithm):
    return "Discrete" in algorithms.ALGORITHMS[algorithm].action_kinds


def quick_config(algorithm):
    return f"{algorithm}/{'cartpole' if is_discrete(algorithm) else 'pendulum'}"


def resolve_config(config, overrides=None):
    return resolve(load_config(config, overrides))


def step_all(envs, actions):
    return envs.step(np.arange(envs.count), np.asarray(actions))


def make_actor(resolved, envs=1, assignment=None, version=-1):
    assignment = assignment or ActorAssignment(index=0, first_env=0, total_envs=envs)
    actor = Actor(resolved, resolved.environments(envs, synchronous=True), assignment)
    actor.version = version
    return actor


def play(actor, steps):
    """The chunks of so many vector steps, the last ones included."""
    chunks = []
    for _ in range(steps):
        actor.step()
        if actor.chunk_is_full:
            chunks.append(actor.cut())
    return chunks + actor.finish()


def every_item(resolved, chunks):
    """One batch that holds each item once, in the order of the chunks."""
    algorithm = algorithms.build(*resolved)
    layout, kind = algorithm.layout, algorithm.batch_class
    if not algorithm.is_off_policy():
        table = QueueTable(layout)
        for chunk in chunks:
            table.insert(chunk, 0)
        sample = table.sample(len(table))
    else:
        table = PrioritizedTable(ReplaySettings(alpha=0), layout, np.random.default_rng(0), 32)
        for chunk in chunks:
            table.insert(chunk)
        items = sum(np.count_nonzero(chunk.items["steps"]) for chunk in chunks)
        sample = table.sample(items)  # equal weights, and one draw from each part
        assert len(set(sample.items["key"])) == items
    arrays = {**sample.items, **sample.windows(layout)}
    arrays["weight"] = np.ones(len(sample.items["steps"]), np.float32)
    return kind(**{name: torch.from_numpy(arrays[name]) for name in kind._fields if name in arrays})


def context_of(algorithm, target=None, env_steps=0):
    """By default the algorithm's own network is the target. The noise starts anew."""
    algorithm.rng.generator = np.random.default_rng(0)
    schedule = ScheduleValues(algorithm.settings, torch.device("cpu"))
    schedule.advance_to(env_steps)
    return UpdateContext(
        algorithm.rng, schedule, target or algorithm.network, algorithm.make_optimizers()
    )


@torch.no_grad()
def begin(algorithm, batch, target=None):
    """What `loss` gets of a batch from the replay."""
    return algorithm.begin_batch(algorithm.prepare(batch), context_of(algorithm, target))


def loss_of(algorithm, ready, target=None, env_steps=0):
    """An algorithm that has only an `update` makes it with a learning rate of 0."""
    context = context_of(algorithm, target, env_steps)
    if type(algorithm).loss is not algorithms.Algorithm.loss:
        return algorithm.loss(ready, context)
    context.schedule["learning_rate"].zero_()
    return algorithm.update(ready, context)


def prepared(resolved, steps, envs=1):
    """An algorithm, and every item of so many steps."""
    algorithm = algorithms.build(*resolved)
    return algorithm, begin(
        algorithm, every_item(resolved, play(make_actor(resolved, envs), steps))
    )


def train_on(trainer, batch, env_steps=0):
    return [*trainer.train(trainer.prepare(batch), env_steps)]


def exploring(scale, seed=0, memory=0):
    rng = Noise(np.random.default_rng(seed), per_row=True)
    return Exploration(rng, torch.as_tensor(scale).float(), torch.zeros(len(scale), memory))


def take_gradients(parameters):
    """What `backward` left. None is left behind."""
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


def parameters_of(algorithm, version=0):
    weights = to_arrays(snapshot(algorithm.network))
    return Parameters(run_id="", version=version, weights=weights)


def expect_the_same_update(algorithm, one, other):
    """Two losses agree in every field, and in their gradients."""
    results = []
    for loss in (one, other):
        loss.total.backward()
        results.append((loss._asdict(), take_gradients([*algorithm.network.parameters()])))
    torch.testing.assert_close(*results)
