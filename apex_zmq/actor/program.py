"""The actor program: steps environments, sends chunks of experience, and loads new weights."""

import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from functools import partial

from apex_zmq.actor.actor import Actor
from apex_zmq.actor.hosting import Hosting
from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.actor.replay_writer import ReplayWriter
from apex_zmq.actor.step_callbacks import StepCallbacks
from apex_zmq.actor.weight_cache import VARIABLE
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.cluster.host import fit_to_host
from apex_zmq.cluster.joining import config_for
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.config.variables import variables_in
from apex_zmq.experience.chunks import Chunk
from apex_zmq.fitting.choices import say_choices
from apex_zmq.flows import FLOWS
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import seed_global_generators
from apex_zmq.self_play.exchange import follow_pool
from apex_zmq.system import watchdog
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Backoff
from apex_zmq.transport.records import Announcement

log = logging.getLogger(__name__)

_AWAIT_SECONDS = 10.0  # the longest wait for the weights that a receipt names
_CHUNK_SECONDS, _USUAL_CHUNK_LENGTH = 2.0, 64  # a chunk that takes longer to fill is sent short


def run_actor(
    finder: ReplayFinder,
    interrupt: Interrupt,
    own: ResolvedConfig | None,
    allowed_imports: Collection[str],
    step_callbacks: StepCallbacks,
) -> int:
    """Acts until the run ends, and returns 0.

    If this host should run several actors, it returns at once how many the caller is to start.
    """
    with RunWatcher(finder.store, "actor", interrupt) as watcher, torch_threads(1):
        for run in watcher.runs():
            if not FLOWS[run.layout.flow].has_actors:
                log.info("the run learns offline, so it needs no actor")
                return 0
            resolved, processes = fit_to_host(config_for(run, own, allowed_imports), finder.store)
            say_choices(resolved)
            if processes > 1:
                return processes
            _join(run, resolved, finder, watcher, step_callbacks)
    return 0


def _join(
    run: Announcement,
    resolved: ResolvedConfig,
    finder: ReplayFinder,
    watcher: RunWatcher,
    step_callbacks: StepCallbacks,
) -> None:
    """Waits for this actor's index and weights from the learner, and acts while the run lasts."""
    settings, flow = resolved.config.actors, FLOWS[run.layout.flow]
    watcher.details = {"envs": settings.envs}
    pool = follow_pool(resolved.config, finder.store, run.run_id)
    client = ParameterClient(
        finder.store,
        run.run_id,
        watcher.activity.id,
        flow.poll_seconds,
        os.environ.get(VARIABLE),
        each_second=pool.refresh,
        variables=variables_in(resolved.config.model_dump(mode="json")),
    )
    with closing(client), ExitStack() as stack:
        while not (client.assignment and client.parameters):
            if not watcher.following:
                return
            client.thread.check()
            watcher.pause("the learner's parameters", 0.01)
        seed_global_generators(resolved.config.seed, 2 + client.assignment.index)
        hosting = None
        if resolved.config.has_clients:
            hosting = stack.enter_context(closing(Hosting(resolved, watcher)))
        envs = resolved.environments(
            settings.envs,
            render=bool(step_callbacks.viewer),
            synchronous=flow.holds_weights,
            kwargs=client.env_kwargs,
            threads=settings.threads,
            stepper=hosting.server.training if hosting else None,
        )
        writer = ReplayWriter(finder, run.run_id, client.assignment.index, flow.chunks_in_flight)
        with closing(envs), closing(writer):
            actor = Actor(resolved, envs, client.assignment, pool)
            actor.callbacks = step_callbacks.callbacks(envs)
            seconds = _CHUNK_SECONDS * max(1, settings.chunk_length / _USUAL_CHUNK_LENGTH)
            _Program(actor, writer, client, watcher, hosting).run(seconds)


class _Program:
    def __init__(
        self,
        actor: Actor,
        writer: ReplayWriter,
        client: ParameterClient,
        watcher: RunWatcher,
        hosting: Hosting | None,
    ) -> None:
        self._hosting = hosting
        self._actor = actor
        self._writer = writer
        self._client = client
        self._watcher = watcher
        self._sent_at = self._held_at = time.monotonic()

    def run(self, chunk_seconds: float) -> None:
        """The main loop: waits until the replay has room, fills a chunk, and sends it."""
        actor, writer, unsent = self._actor, self._writer, None
        self._report()
        while self._wait_out(self._obstacle):
            self._refresh()
            actor.sync_seconds += time.monotonic() - self._sent_at if actor.env_steps else 0
            chunk = self._fill_chunk(time.monotonic() + chunk_seconds)
            self._report()
            self._sent_at = time.monotonic()
            if chunk and self._wait_out(partial(self._send, chunk)):
                watchdog.progress()
            else:
                unsent = chunk
        for chunk in filter(None, (unsent, *actor.finish())):
            writer.send_last(chunk, actor.progress(writer.steps_dropped))
        self._report()

    def _fill_chunk(self, deadline: float) -> Chunk | None:
        actor, hosting, is_late = self._actor, self._hosting, False
        while (
            actor.is_awaited or not (actor.chunk_is_full or is_late)
        ) and self._watcher.following:
            if not actor.is_awaited:
                self._refresh()
            actor.step()
            if hosting:
                hosting.take_turn(actor, self._client.parameters)
            is_late = time.monotonic() > deadline
        return actor.cut()

    def _obstacle(self) -> str:
        """Returns what the actor must wait for before its next chunk, or an empty string."""
        if reason := self._writer.obstacle():
            self._held_at = time.monotonic()
            return reason
        # A gradient can be lost on its way from the replay, and then that version never comes.
        given_up = time.monotonic() - max(self._held_at, self._sent_at) > _AWAIT_SECONDS
        fresh = self._client.has_version(self._writer.awaited_version) or given_up
        return "" if fresh else "the weights that its last chunk leads to"

    def _refresh(self) -> None:
        actor, client = self._actor, self._client
        client.thread.check()
        actor.assignment = client.assignment or actor.assignment
        actor.run_env_steps = client.run_env_steps
        actor.envs.change(client.env_kwargs)
        if client.parameters:
            actor.load(client.parameters)

    def _send(self, chunk: Chunk) -> str:
        return self._writer.send(chunk, self._actor.progress(self._writer.steps_dropped))

    def _report(self) -> None:
        progress = self._actor.progress(self._writer.steps_dropped)
        clients = self._hosting.status if self._hosting else {}
        self._watcher.details = {**self._watcher.details, **clients, "progress": progress}

    def _wait_out(self, obstacle: Callable[[], str]) -> bool:
        """Polls until `obstacle()` gives no reason to wait. Returns False if the run ends first."""
        backoff = Backoff(0.05)
        while self._watcher.following:
            if not (reason := obstacle()):
                self._watcher.activity.work()
                return True
            self._watcher.pause(reason, backoff.next_seconds())
        return False
