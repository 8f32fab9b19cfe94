"""`check`: step a config's environment, make one update, and say what a run would need."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from apex_zmq import algorithms
from apex_zmq.actor.actor import Actor
from apex_zmq.config.environment import UNWRAPPED_RETURN
from apex_zmq.config.evaluation import is_game_metric
from apex_zmq.data.loading import read_episodes
from apex_zmq.display.text import number
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.declared import StandIn
from apex_zmq.envs.building.make import find_spec
from apex_zmq.envs.stepping.steppers import PlainStepper, Task
from apex_zmq.envs.stepping.vector import AUTORESET_MODES
from apex_zmq.errors import RunError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.external.gate import Door
from apex_zmq.external.protocol import Protocol
from apex_zmq.fitting.choices import describe_choices, fit_run
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.feed.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.monitoring.actors import mean
from apex_zmq.monitoring.health import describe_unchanged
from apex_zmq.replay.prioritized import bytes_per_step
from apex_zmq.replay.shard import make_shard
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.commands import describe_opponents
from apex_zmq.spaces.actions import ActionSpace, BoxActions, DiscreteActions
from apex_zmq.spaces.axes import name_of
from apex_zmq.spaces.observations import Composite, indices_without, parts_of
from apex_zmq.system.devices import pick_device
from apex_zmq.system.resources import memory_bytes
from apex_zmq.system.threads import torch_threads
from apex_zmq.tools import pitfalls
from apex_zmq.tools.capture_check import compare_capture
from apex_zmq.transport.messages import Progress, Request
from apex_zmq.transport.records import ActorAssignment

_SECONDS = 2.0  # of stepping
_LEAST_STEPS = 50  # before an observation that has not changed means anything

Line = tuple[str, str]


def check(resolved: ResolvedConfig) -> Iterator[Line]:
    """Yields each finding as a label and a text, as soon as it is made. It writes no file."""
    resolved = fit_run(resolved, Hardware.here(), serial=False)
    config = resolved.config
    yield from _shapes(resolved)
    yield "chosen", describe_choices(resolved)
    trainer = Trainer(algorithms.build(*resolved), pick_device(config.learner.device))
    weights = sum(parameter.numel() for parameter in trainer.network.parameters())
    yield "network", f"{config.algorithm.name} on {config.network.torso}, {weights:,} weights"
    yield from (("warning", warning) for warning in pitfalls.find(resolved))
    yield from _datasets(resolved)
    pipeline = BatchPipeline(trainer)
    if pipeline.dataset:
        sample = pipeline.sampler.draw(pipeline.dataset, Request(run_id=""))
        assert sample
        with torch_threads(1):
            yield _update(trainer, pipeline, sample)
        return
    if config.has_clients:
        yield from _with_a_stand_in(resolved, trainer, pipeline)
        return
    count = config.actors.envs
    with (
        torch_threads(1),
        closing(resolved.environments(count, threads=config.actors.threads)) as envs,
    ):
        actor = Actor(resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=count))
        actor.version = 0
        chunks, began = [], time.monotonic()
        while time.monotonic() - began < _SECONDS or actor.env_steps < 2:
            actor.step()
            began = began if actor.env_steps else time.monotonic()  # the workers are starting
            if actor.chunk_is_full:
                chunks.append(actor.cut())
        rate = actor.env_steps / (time.monotonic() - began)
        how = " in parallel" if envs.is_parallel else ""
        yield "actor", f"{rate:,.0f} steps a second, with {count} environments{how}"
        progress, whole = actor.progress(), [chunk for chunk in chunks or actor.finish() if chunk]
        yield "episodes", f"{progress.episodes:,} ended in {progress.env_steps:,} steps"
        if returns := progress.first_returns:
            yield "random play", f"returns {number(mean(returns))}, in {len(returns)} episodes"
        if progress.unchanged and progress.env_steps >= _LEAST_STEPS:
            yield "warning", describe_unchanged(progress.unchanged, progress.env_steps)
        if progress.env_faults:
            yield "faults", f"{progress.env_faults:,}; the latest: {progress.latest_fault}"
        if config.env.wrappers:
            yield "return", _returns(progress)
        for name in config.env.info_metrics:
            value = progress.info.get(name)
            if value is None and envs.lineups and is_game_metric(name):
                continue
            shown = "given in no episode that ended" if value is None else number(value)
            yield f"info {name}", shown
        sample = _sample(resolved, trainer.algorithm.layout, actor, whole)
        yield _update(trainer, pipeline, sample)
        if config.learner.capture and config.has_own_policy:
            yield "capture", compare_capture(resolved, sample)
    yield _memory(resolved, trainer, whole)


def _with_a_stand_in(
    resolved: ResolvedConfig, trainer: Trainer, pipeline: BatchPipeline
) -> Iterator[Line]:
    """Makes the update from random observations, since a client may be a real device."""
    config, actors = resolved.config, resolved.config.actors
    host, key = Door(actors.bind, actors.port, actors.key_file).checked()
    most_bytes, how = Protocol(config.env, resolved.spaces).most_bytes, "a key" if key else "no key"
    yield (
        "clients",
        (
            f"up to {actors.envs} at tcp://{host}:{actors.port}, with {how}, and messages of "
            f"{most_bytes:,} bytes"
        ),
    )
    task = Task(config.env, resolved.spaces, config.restart.hung_seconds)
    stepper = PlainStepper(task, 1, lambda _: StandIn(config.env))
    with torch_threads(1), closing(resolved.environments(1, stepper=stepper)) as envs:
        actor = Actor(resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=1))
        actor.version = 0
        while not actor.chunk_is_full:
            actor.step()
        chunks = [chunk for chunk in [actor.cut()] if chunk]
        yield _update(trainer, pipeline, _sample(resolved, pipeline.layout, actor, chunks))


def _shapes(resolved: ResolvedConfig) -> Iterator[Line]:
    space, action = resolved.spaces.observation, resolved.spaces.action
    env, all_axes = resolved.config.env, resolved.config.env.layout
    seen = indices_without(space, resolved.config.network.critic_only)
    for index, part in enumerate(parts_of(space)):
        leaf = part.leaf
        stored = f"{leaf.stored.dtype} {list(leaf.stored.shape)}"
        axes = all_axes.get(name_of(part.path)) if isinstance(all_axes, dict) else all_axes
        stored += "" if index in seen else ", only for the critic"
        yield f"observation {part.name}".strip(), f"{leaf.kind} {list(leaf.shape)}, as {stored}"
        if leaf.origin:
            yield f"origin {part.name}".strip(), f"{list(leaf.origin)} is subtracted (env.origin)"
        if axes and len(leaf.shape) > 1:
            hint = "; env.frame_stack would store each frame only once" if leaf.is_stack else ""
            yield f"layout {part.name}".strip(), f"{axes} (env.layout){hint}"
    if atari.is_atari(find_spec(env.id)) and env.kwargs.get("obs_type") != "ram":
        stickiness = (atari.stickiness(env) | env.kwargs)["repeat_action_probability"]
        frames = env.kwargs.get("frameskip", env.kwargs.get("frame_skip", 4))
        yield "atari", f"sticky actions {stickiness} (env.sticky_actions), {frames} frames a step"
    if env.autoreset in AUTORESET_MODES:
        yield "autoreset", f"{env.autoreset} (env.autoreset)"
    masked = isinstance(space, Composite) and space.mask is not None
    mask = f", masked by the {resolved.config.env.action_mask}" if masked else ""
    yield "action", f"{_describe_actions(action)}{mask}"
    for each in action.nest.parts if action.nest else ():
        how = f"{each.choices} choices in all" if each.choices else "continuous"
        yield f"action {each.name}", f"{each.dtype} {list(each.shape)}, {how}"
    if agents := resolved.spaces.agents:
        others = f"; {env.other_agents} plays {', '.join(agents.others)}" if agents.others else ""
        yield "agents", f"the policy plays {', '.join(agents.learners)}{others}"
    yield from describe_opponents(resolved)


def _datasets(resolved: ResolvedConfig) -> Iterator[Line]:
    steps, returns = 0, []
    for rows in read_episodes(*resolved):
        steps += len(rows["flags"]) - 1
        returns.append(float(rows["reward"].sum()))
    if returns:
        yield (
            "data",
            f"{steps:,} steps in {len(returns):,} episodes, which return {number(mean(returns))}",
        )


def _describe_actions(action: ActionSpace) -> str:
    if isinstance(action, BoxActions):
        return f"Box {list(action.shape)}"
    if isinstance(action, DiscreteActions):
        product = f", the combinations of {list(action.factors)}" if action.factors else ""
        return f"{action.kind} {list(action.counts)}{product}"
    return f"{_describe_actions(action.discrete)} and {_describe_actions(action.box)}"


def _returns(progress: Progress) -> str:
    wrapped, own = number(mean(progress.returns)), number(progress.info.get(UNWRAPPED_RETURN))
    return (
        f"{wrapped} with the wrappers, which decides best and stop.eval_return; {own} without "
        f"them, which is reported as info.{UNWRAPPED_RETURN}"
    )


def _sample(resolved: ResolvedConfig, layout: Layout, actor: Actor, chunks: list[Chunk]) -> Sample:
    """Returns one batch, from a replay filled with the actor's steps, repeated as needed."""
    free = resolved.config.replay.model_copy(
        update={"warmup_steps": 1, "samples_per_step": None, "capacity": 10_000}
    )
    unsaved = resolved.config.checkpoint.model_copy(update={"replay": False})
    config = resolved.config.model_copy(update={"replay": free, "checkpoint": unsaved})
    replay, sampler = make_shard(config, layout), make_sampler(config, layout)
    for chunk in chunks * config.learner.batch_size:
        replay.insert(chunk, actor.progress())
        if sample := sampler.draw(replay, Request(run_id="")):
            return sample
    raise RunError("no step could be trained on: the priorities are not finite")


def _update(trainer: Trainer, pipeline: BatchPipeline, sample: Sample) -> Line:
    seconds: list[float] = []
    (batch,), deadline = pipeline.load(sample), time.monotonic() + _SECONDS
    while len(seconds) < 2 or (len(seconds) < 8 and time.monotonic() < deadline):
        updates = [*pipeline.train(batch)]  # the first updates are slow, so the fastest counts
        seconds.append(statistics.fmean(update.seconds for update in updates))
        loss = trainer.take_statistics()["loss"]
    if not abs(loss) < float("inf"):
        raise RunError(f"the loss is {loss}; scale the rewards and observations")
    steps = batch.items["steps"].sum() // trainer.algorithm.updates.minibatches
    return (
        "update",
        f"{1000 * min(seconds):.1f} ms for {steps:,} steps on {trainer.device} ({trainer.path}), "
        f"loss {loss:.3g}",
    )


def _memory(resolved: ResolvedConfig, trainer: Trainer, chunks: list[Chunk]) -> Line:
    if not trainer.algorithm.is_off_policy():
        return "replay memory", "a queue of about one batch"
    each, capacity = bytes_per_step(chunks), resolved.config.replay.capacity
    here = memory_bytes()
    warning = f"; this machine has only {here / 1e6:,.0f} MB" if each * capacity > here else ""
    total = f"{each * capacity / 1e6:,.0f} MB for {capacity:,} steps"
    return "replay memory", f"about {total}, at {each:,.0f} bytes each{warning}"
