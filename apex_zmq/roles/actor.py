"""The actor program: steps environments, PUSHes chunks, and takes new parameters."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import closing

from apex_zmq import pulse
from apex_zmq.parts.actor import Actor
from apex_zmq.resolve import Plan
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.follower import Follower
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.joining import plan_for
from apex_zmq.roles.onlookers import Onlooking
from apex_zmq.roles.outbox import Outbox
from apex_zmq.roles.poller import Poller
from apex_zmq.roles.shelf import VARIABLE
from apex_zmq.seeds import seed_global_generators
from apex_zmq.threads import torch_threads
from apex_zmq.timers import Backoff

_AWAIT_SECONDS = 10.0


def run_actor(
    finder: ReplayFinder,
    interrupt: Interrupt,
    own: Plan | None,
    allowed_imports: Collection[str],
    onlooking: Onlooking,
) -> None:
    board, shelf = finder.board, os.environ.get(VARIABLE)
    with Follower(board, "actor", interrupt) as follower, torch_threads(1):
        for run in follower.runs():
            plan = plan_for(run, own, allowed_imports)
            settings = plan.config.actors
            follower.details = {"envs": settings.envs}
            poller = Poller(board, run.run_id, follower.activity.id, settings.poll_seconds, shelf)
            with closing(poller):
                while follower.following and not (poller.seat and poller.parameters):
                    poller.thread.check()
                    follower.pause("the learner's parameters", 0.01)
                if not (poller.seat and poller.parameters):
                    continue
                seed_global_generators(plan.config.seed, 2 + poller.seat.index)
                envs = plan.environments(
                    settings.envs,
                    render=bool(onlooking.window),
                    synchronous=run.layout.flow == "lockstep",
                )
                outbox = Outbox(finder, run.run_id, poller.seat.index, run.layout.flow)
                with closing(envs), closing(outbox):
                    actor = Actor(plan, envs, poller.seat)
                    actor.onlookers = onlooking.onlookers(envs)
                    _act(actor, outbox, poller, follower, settings.chunk_seconds)


def _act(actor: Actor, outbox: Outbox, poller: Poller, follower: Follower, seconds: float) -> None:
    chunk = None
    sent_at = held_at = time.monotonic()

    def report() -> None:
        follower.details = {**follower.details, "progress": actor.progress(outbox.steps_dropped)}

    def send() -> str:
        return outbox.send(chunk, actor.progress(outbox.steps_dropped)) if chunk else ""

    def obstacle() -> str:
        nonlocal held_at
        if reason := outbox.obstacle():
            held_at = time.monotonic()
            return reason
        # A gradient can be lost on its way from the replay, and then that version never comes.
        given_up = time.monotonic() - max(held_at, sent_at) > _AWAIT_SECONDS
        fresh = poller.has_version(outbox.awaited_version) or given_up
        return "" if fresh else "the weights that include its gradient"

    report()
    while _wait_out(obstacle, follower):
        _refresh(actor, poller)
        actor.sync_seconds += time.monotonic() - sent_at if actor.env_steps else 0
        deadline = time.monotonic() + seconds
        while not actor.chunk_is_full and follower.following:
            _refresh(actor, poller)
            actor.step()
            if time.monotonic() > deadline:
                break
        chunk = actor.cut()
        report()
        sent_at = time.monotonic()
        if _wait_out(send, follower):
            if chunk:
                pulse.progress()
            chunk = None
    for last in (chunk, *actor.finish()):
        if last:
            outbox.send_last(last, actor.progress(outbox.steps_dropped))
    report()


def _refresh(actor: Actor, poller: Poller) -> None:
    poller.thread.check()
    actor.seat = poller.seat or actor.seat
    actor.run_env_steps = poller.run_env_steps
    if poller.parameters:
        actor.load(poller.parameters)


def _wait_out(obstacle: Callable[[], str], follower: Follower) -> bool:
    """Polls until there is no obstacle. False if the run ended first."""
    backoff = Backoff(0.05)
    while follower.following:
        if not (reason := obstacle()):
            follower.activity.work()
            return True
        follower.pause(reason, backoff.next_seconds())
    return False
