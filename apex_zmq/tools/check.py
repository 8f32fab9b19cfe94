"""`check`: step a config's environment, make one update, and say what a run would need."""

import os
import time
from collections.abc import Iterator
from contextlib import closing

from apex_zmq import algorithms
from apex_zmq.algorithms.trainer import Trainer, pick_device
from apex_zmq.envs.actions import BoxActions
from apex_zmq.envs.observations import Composite, parts_of
from apex_zmq.envs.vector import Environments
from apex_zmq.errors import RunError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.parts.actor import Actor
from apex_zmq.parts.dealer import make_dealer
from apex_zmq.parts.feeder import Feeder
from apex_zmq.parts.replay import make_replay
from apex_zmq.replay.prioritized import bytes_per_step
from apex_zmq.resolve import Plan
from apex_zmq.threads import torch_threads
from apex_zmq.transport.notices import Seat

_SECONDS = 2.0  # of stepping

Line = tuple[str, str]


def check(plan: Plan) -> Iterator[Line]:
    """Each finding as soon as it is made. It writes nothing."""
    config = plan.config
    yield from _shapes(plan)
    trainer = Trainer(algorithms.build(*plan), pick_device(config.learner.device))
    weights = sum(parameter.numel() for parameter in trainer.network.parameters())
    yield "network", f"{config.algorithm.name} on {config.network.torso}, {weights:,} weights"
    count = config.actors.envs
    with torch_threads(1), closing(Environments(config.env, count, config.actors.parallel)) as envs:
        actor = Actor(plan, envs, Seat(index=0, first_env=0, total_envs=count))
        actor.version = 0
        chunks, began = [], time.monotonic()
        while time.monotonic() - began < _SECONDS:
            actor.step()
            if actor.chunk_is_full:
                chunks.append(actor.cut())
        rate, how = actor.env_steps / (time.monotonic() - began), " in parallel" * envs.is_parallel
        yield "actor", f"{rate:,.0f} steps a second, with {count} environments{how}"
        progress, whole = actor.progress(), [chunk for chunk in chunks or [actor.finish()] if chunk]
        yield "episodes", f"{progress.episodes:,} ended in {progress.env_steps:,} steps"
        for name in config.env.info_metrics:
            mean = progress.info.get(name)
            yield (
                f"info {name}",
                "given in no episode that ended" if mean is None else f"{mean:.4g}",
            )
        yield _update(plan, trainer, actor, whole)
    yield _memory(plan, trainer, whole)


def _shapes(plan: Plan) -> Iterator[Line]:
    space, action = plan.spaces.observation, plan.spaces.action
    for part in parts_of(space):
        leaf = part.leaf
        stored = f"{leaf.stored.dtype} {list(leaf.stored.shape)}"
        yield f"observation {part.name}".strip(), f"{leaf.kind} {list(leaf.shape)}, as {stored}"
    choices = list(action.shape if isinstance(action, BoxActions) else action.counts)
    masked = isinstance(space, Composite) and space.mask is not None
    mask = f", masked by the {plan.config.env.action_mask}" if masked else ""
    yield "action", f"{action.kind} {choices}{mask}"


def _update(plan: Plan, trainer: Trainer, actor: Actor, chunks: list[Chunk]) -> Line:
    """The chunks are used again and again, until they fill a batch."""
    free = plan.config.replay.model_copy(update={"warmup_steps": 1, "samples_per_step": None})
    unsaved = plan.config.checkpoint.model_copy(update={"replay": False})
    config = plan.config.model_copy(update={"replay": free, "checkpoint": unsaved})
    replay, feeder = make_replay(config, trainer.algorithm.layout), Feeder(trainer)
    dealer = make_dealer(config, feeder.layout)
    for chunk in chunks * config.learner.batch_size:
        replay.insert(chunk, actor.progress())
        if sample := dealer.draw(replay, feeder.request("", [])):
            break
    else:
        raise RunError("no step could be trained on: the priorities are not finite")
    seconds = []
    for _ in range(2):  # the first one also warms torch up
        began = time.monotonic()
        next(feeder.train(feeder.load(sample)))
        loss = trainer.take_statistics()["loss"]
        seconds.append(time.monotonic() - began)
    if not abs(loss) < float("inf"):
        raise RunError(f"the loss is {loss}; scale the rewards and observations")
    steps = sample.items["steps"].sum() // trainer.algorithm.updates.minibatches
    return (
        "update",
        f"{1000 * seconds[1]:.1f} ms for {steps:,} steps on {trainer.device}, loss {loss:.3g}",
    )


def _memory(plan: Plan, trainer: Trainer, chunks: list[Chunk]) -> Line:
    if trainer.algorithm.layout.queued:
        return "replay memory", "a queue of about one batch"
    each, capacity = bytes_per_step(chunks), plan.config.replay.capacity
    here = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    warning = f"; this machine has only {here / 1e6:,.0f} MB" if each * capacity > here else ""
    total = f"{each * capacity / 1e6:,.0f} MB for {capacity:,} steps"
    return "replay memory", f"about {total}, at {each:,.0f} bytes each{warning}"
