"""The actor program: steps environments, PUSHes chunks, and takes new parameters."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import closing

from apex_zmq.actor.actor import Actor
from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.actor.replay_writer import ReplayWriter
from apex_zmq.actor.step_callbacks import StepCallbacks
from apex_zmq.actor.weight_cache import VARIABLE
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.cluster.joining import config_for
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import seed_global_generators
from apex_zmq.system import watchdog
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Backoff

_AWAIT_SECONDS = 10.0


def run_actor(
    finder: ReplayFinder,
    interrupt: Interrupt,
    own: ResolvedConfig | None,
    allowed_imports: Collection[str],
    step_callbacks: StepCallbacks,
) -> None:
    store, weight_cache = finder.store, os.environ.get(VARIABLE)
    with RunWatcher(store, "actor", interrupt) as watcher, torch_threads(1):
        for run in watcher.runs():
            resolved = config_for(run, own, allowed_imports)
            settings = resolved.config.actors
            watcher.details = {"envs": settings.envs}
            parameter_client = ParameterClient(
                store,
                run.run_id,
                watcher.activity.id,
                settings.poll_seconds,
                weight_cache,
                with_pool=resolved.config.self_play.enabled,
            )
            with closing(parameter_client):
                while watcher.following and not (
                    parameter_client.assignment and parameter_client.parameters
                ):
                    parameter_client.thread.check()
                    watcher.pause("the learner's parameters", 0.01)
                if not (parameter_client.assignment and parameter_client.parameters):
                    continue
                seed_global_generators(resolved.config.seed, 2 + parameter_client.assignment.index)
                envs = resolved.environments(
                    settings.envs,
                    render=bool(step_callbacks.window),
                    synchronous=run.layout.rules.holds_weights,
                    kwargs=parameter_client.env_kwargs,
                )
                writer = ReplayWriter(
                    finder, run.run_id, parameter_client.assignment.index, run.layout.rules
                )
                with closing(envs), closing(writer):
                    actor = Actor(resolved, envs, parameter_client.assignment)
                    actor.callbacks = step_callbacks.callbacks(envs)
                    _act(actor, writer, parameter_client, watcher, settings.chunk_seconds)


def _act(
    actor: Actor,
    writer: ReplayWriter,
    parameter_client: ParameterClient,
    watcher: RunWatcher,
    seconds: float,
) -> None:
    chunk = None
    sent_at = held_at = time.monotonic()

    def report() -> None:
        watcher.details = {**watcher.details, "progress": actor.progress(writer.steps_dropped)}

    def send() -> str:
        return writer.send(chunk, actor.progress(writer.steps_dropped)) if chunk else ""

    def obstacle() -> str:
        nonlocal held_at
        if reason := writer.obstacle():
            held_at = time.monotonic()
            return reason
        # A gradient can be lost on its way from the replay, and then that version never comes.
        given_up = time.monotonic() - max(held_at, sent_at) > _AWAIT_SECONDS
        fresh = parameter_client.has_version(writer.awaited_version) or given_up
        return "" if fresh else "the weights that its last chunk leads to"

    report()
    while _wait_out(obstacle, watcher):
        _refresh(actor, parameter_client)
        actor.sync_seconds += time.monotonic() - sent_at if actor.env_steps else 0
        deadline = time.monotonic() + seconds
        while not actor.chunk_is_full and watcher.following:
            _refresh(actor, parameter_client)
            actor.step()
            if time.monotonic() > deadline:
                break
        chunk = actor.cut()
        report()
        sent_at = time.monotonic()
        if _wait_out(send, watcher):
            if chunk:
                watchdog.progress()
            chunk = None
    for last in (chunk, *actor.finish()):
        if last:
            writer.send_last(last, actor.progress(writer.steps_dropped))
    report()


def _refresh(actor: Actor, parameter_client: ParameterClient) -> None:
    parameter_client.thread.check()
    actor.assignment = parameter_client.assignment or actor.assignment
    actor.run_env_steps = parameter_client.run_env_steps
    actor.envs.change(parameter_client.env_kwargs)
    actor.use_pool(parameter_client.pool)
    if parameter_client.parameters:
        actor.load(parameter_client.parameters)


def _wait_out(obstacle: Callable[[], str], watcher: RunWatcher) -> bool:
    """Polls until there is no obstacle. Returns False if the run ended first."""
    backoff = Backoff(0.05)
    while watcher.following:
        if not (reason := obstacle()):
            watcher.activity.work()
            return True
        watcher.pause(reason, backoff.next_seconds())
    return False
