"""`check`: step a config's environment, make one update, and say what a run would need."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from apex_zmq import algorithms
from apex_zmq.actor.actor import Actor
from apex_zmq.config.schema import UNWRAPPED_RETURN, is_game_metric
from apex_zmq.envs import atari
from apex_zmq.envs.actions import ActionSpace, BoxActions, DiscreteActions
from apex_zmq.envs.layouts import name_of
from apex_zmq.envs.lineups import Lineups
from apex_zmq.envs.make import find_spec
from apex_zmq.envs.observations import Composite, parts_of
from apex_zmq.errors import RunError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.learner.batches import BatchPipeline
from apex_zmq.learner.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.monitoring.actors import mean
from apex_zmq.monitoring.text import number
from apex_zmq.replay.prioritized import bytes_per_step
from apex_zmq.replay.shard import make_shard
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.runs import expect_opponents
from apex_zmq.system.devices import pick_device
from apex_zmq.system.resources import memory_bytes
from apex_zmq.system.threads import torch_threads
from apex_zmq.tools import pitfalls
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.records import ActorAssignment

_SECONDS = 2.0  # of stepping

Line = tuple[str, str]


def check(resolved: ResolvedConfig) -> Iterator[Line]:
    """Yields each finding as soon as it is made. It writes nothing."""
    config = resolved.config
    yield from _shapes(resolved)
    trainer = Trainer(algorithms.build(*resolved), pick_device(config.learner.device))
    weights = sum(parameter.numel() for parameter in trainer.network.parameters())
    yield "network", f"{config.algorithm.name} on {config.network.torso}, {weights:,} weights"
    yield from (("warning", warning) for warning in pitfalls.find(resolved))
    count = config.actors.envs
    with torch_threads(1), closing(resolved.environments(count)) as envs:
        actor = Actor(resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=count))
        actor.version = 0
        chunks, began = [], time.monotonic()
        while time.monotonic() - began < _SECONDS or actor.env_steps < 2:
            actor.step()
            began = began if actor.env_steps else time.monotonic()  # they are still being built
            if actor.chunk_is_full:
                chunks.append(actor.cut())
        rate, how = actor.env_steps / (time.monotonic() - began), " in parallel" * envs.is_parallel
        yield "actor", f"{rate:,.0f} steps a second, with {count} environments{how}"
        progress, whole = actor.progress(), [chunk for chunk in chunks or actor.finish() if chunk]
        yield "episodes", f"{progress.episodes:,} ended in {progress.env_steps:,} steps"
        if progress.env_faults:
            yield "faults", f"{progress.env_faults:,}; the latest: {progress.latest_fault}"
        if config.env.wrappers and not (envs.lineups or resolved.spaces.is_batched):
            yield "return", _returns(progress)
        for name in config.env.info_metrics:
            value = progress.info.get(name)
            if value is None and envs.lineups and is_game_metric(name):
                continue
            yield (
                f"info {name}",
                "given in no episode that ended" if value is None else number(value),
            )
        yield _update(resolved, trainer, actor, whole)
    yield _memory(resolved, trainer, whole)


def _shapes(resolved: ResolvedConfig) -> Iterator[Line]:
    space, action = resolved.spaces.observation, resolved.spaces.action
    env, layouts = resolved.config.env, resolved.config.env.layout
    for part in parts_of(space):
        leaf = part.leaf
        stored = f"{leaf.stored.dtype} {list(leaf.stored.shape)}"
        layout = layouts.get(name_of(part.path)) if isinstance(layouts, dict) else layouts
        yield f"observation {part.name}".strip(), f"{leaf.kind} {list(leaf.shape)}, as {stored}"
        if layout and len(leaf.shape) > 1:
            hint = "; env.frame_stack would store each frame only once" if leaf.is_stack else ""
            yield f"layout {part.name}".strip(), f"{layout} (env.layout){hint}"
    if atari.is_preprocessed(find_spec(env.id), env):
        stickiness = (atari.stickiness(env) | env.kwargs)["repeat_action_probability"]
        frames = env.kwargs.get("frameskip", 4)
        yield "atari", f"sticky actions {stickiness} (env.sticky_actions), {frames} frames a step"
    masked = isinstance(space, Composite) and space.mask is not None
    mask = f", masked by the {resolved.config.env.action_mask}" if masked else ""
    yield "action", f"{_describe_actions(action)}{mask}"
    for each in action.nest.parts if action.nest else ():
        how = f"{each.choices} choices in all" if each.choices else "continuous"
        yield f"action {each.name}", f"{each.dtype} {list(each.shape)}, {how}"
    if agents := resolved.spaces.agents:
        others = f"; {env.other_agents} plays {', '.join(agents.others)}" * bool(agents.others)
        yield "agents", f"the policy plays {', '.join(agents.learners)}{others}"
    if agents and resolved.config.self_play.enabled:
        expect_opponents(resolved)
        names, shares, _ = Lineups.of(resolved.config.self_play, agents)
        yield "opponents", ", ".join(f"{n} {s:.0%}" for n, s in zip(names, shares, strict=True))


def _describe_actions(action: ActionSpace) -> str:
    if isinstance(action, BoxActions):
        return f"Box {list(action.shape)}"
    if isinstance(action, DiscreteActions):
        product = f", the combinations of {list(action.factors)}" * bool(action.factors)
        return f"{action.kind} {list(action.counts)}{product}"
    return f"{_describe_actions(action.discrete)} and {_describe_actions(action.box)}"


def _returns(progress: Progress) -> str:
    wrapped, own = number(mean(progress.returns)), number(progress.info.get(UNWRAPPED_RETURN))
    return (
        f"{wrapped} with the wrappers, which decides best and stop.eval_return; {own} without "
        f"them, which is reported as info.{UNWRAPPED_RETURN}"
    )


def _update(resolved: ResolvedConfig, trainer: Trainer, actor: Actor, chunks: list[Chunk]) -> Line:
    """Times one update. The chunks are inserted again and again, until they fill a batch."""
    free = resolved.config.replay.model_copy(
        update={"warmup_steps": 1, "samples_per_step": None, "capacity": 10_000}
    )
    unsaved = resolved.config.checkpoint.model_copy(update={"replay": False})
    config = resolved.config.model_copy(update={"replay": free, "checkpoint": unsaved})
    replay, pipeline = make_shard(config, trainer.algorithm.layout), BatchPipeline(trainer)
    sampler = make_sampler(config, pipeline.layout)
    for chunk in chunks * config.learner.batch_size:
        replay.insert(chunk, actor.progress())
        if sample := sampler.draw(replay, pipeline.request("", [])):
            break
    else:
        raise RunError("no step could be trained on: the priorities are not finite")
    seconds: list[float] = []
    (batch,), deadline = pipeline.load(sample), time.monotonic() + _SECONDS
    while len(seconds) < 2 or (len(seconds) < 8 and time.monotonic() < deadline):
        updates = [*pipeline.train(batch)]  # the first ones warm torch up, and are recorded
        seconds.append(statistics.fmean(update.seconds for update in updates))
        loss = trainer.take_statistics()["loss"]
    if not abs(loss) < float("inf"):
        raise RunError(f"the loss is {loss}; scale the rewards and observations")
    steps = sample.items["steps"].sum() // trainer.algorithm.updates.minibatches
    return (
        "update",
        f"{1000 * min(seconds):.1f} ms for {steps:,} steps on {trainer.device} ({trainer.path}), "
        f"loss {loss:.3g}",
    )


def _memory(resolved: ResolvedConfig, trainer: Trainer, chunks: list[Chunk]) -> Line:
    if not trainer.algorithm.layout.rules.replays:
        return "replay memory", "a queue of about one batch"
    each, capacity = bytes_per_step(chunks), resolved.config.replay.capacity
    here = memory_bytes()
    warning = f"; this machine has only {here / 1e6:,.0f} MB" if each * capacity > here else ""
    total = f"{each * capacity / 1e6:,.0f} MB for {capacity:,} steps"
    return "replay memory", f"about {total}, at {each:,.0f} bytes each{warning}"
