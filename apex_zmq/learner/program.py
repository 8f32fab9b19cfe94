"""The learner program: trains on the replay's batches, and publishes parameters."""

import logging
import socket
import time
import uuid
from contextlib import closing

import torch

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.errors import DivergedError
from apex_zmq.learner.batches import LoadedBatch
from apex_zmq.learner.coordinator import Coordinator
from apex_zmq.learner.data_parallel import broadcast_start
from apex_zmq.learner.learner import Learner
from apex_zmq.learner.lease import Lease
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.learner.prefetcher import Prefetcher
from apex_zmq.learner.threads import learner_threads
from apex_zmq.monitoring.activity import Activity
from apex_zmq.monitoring.text import ending, one_line
from apex_zmq.seeds import seed_global_generators
from apex_zmq.system.resources import usable_cores
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Every
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.records import TICK_SECONDS, Announcement
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_TELL_SECONDS = 600.0  # that a finished run waits for an absent store, to end the other roles
_HAND_IN_SECONDS = 2.0


def run_learner(
    learner: Learner, lease: Lease, finder: ReplayFinder, interrupt: Interrupt, *, alone: bool
) -> None:
    """Runs the learner program.

    A learner that was started `alone` and gets SIGTERM, as at a reboot, ends no other role.
    """
    lease.activity.work()
    seed_global_generators(learner.resolved.config.seed)
    log.info("training on %s, in %s", learner.trainer.device, learner.run_dir.path)
    run = Announcement(
        run_id=uuid.uuid4().hex,
        lineage=learner.lineage,
        layout=learner.layout,
        **learner.resolved.as_data(),
    )
    broadcast_start(run, learner.trainer)
    with torch_threads(1), closing(Coordinator(finder.store, run, learner, lease)) as coordinator:
        prefetcher = Prefetcher(
            finder, run.run_id, learner.pipeline, learner.resolved.config.learner.loaders
        )
        _Training(learner, prefetcher, coordinator, lease.activity, finder.store, interrupt).run(
            alone
        )
    log.info("%s", ending(learner.report))


class _Training:
    def __init__(
        self,
        learner: Learner,
        prefetcher: Prefetcher,
        coordinator: Coordinator,
        activity: Activity,
        store: StoreClient,
        interrupt: Interrupt,
    ) -> None:
        self._config = learner.resolved.config
        self._learner = learner
        self._prefetcher = prefetcher
        self._coordinator = coordinator
        self._activity = activity
        self._store = store
        self._interrupt = interrupt
        self._holds_a_batch = False
        self._published = learner.trainer.updates
        self._publish_due = Every(self._config.learner.publish_seconds)
        self._store_due = Every(TICK_SECONDS / 2)
        self._log_due = Every(10.0, wait_first=True)

    def run(self, alone: bool) -> None:
        """Trains until the end.

        After any failure but divergence, the other roles wait for a new learner.
        """
        learner, coordinator, interrupt = self._learner, self._coordinator, self._interrupt
        try:
            with learner.recording(), closing(self._prefetcher):
                train_until_stopped(self, learner.trainer.group)
                if alone and learner.stop_reason == "interrupted" and not interrupt.by_keyboard:
                    log.info("the other roles stay, and wait for a learner with --resume")
                else:
                    self._end_run(interrupt)
                self._record_replay()
                self._record_store()
        except DivergedError as error:
            coordinator.end_run(str(error), failed=True)
            raise
        deadline = time.monotonic() + _TELL_SECONDS * alone
        while (
            not (coordinator.end_is_posted or interrupt.requested) and time.monotonic() < deadline
        ):
            coordinator.check()
            self._activity.wait(f"{self._store.trouble or 'the store'}, to end the other roles")
            time.sleep(0.02)

    def take_turn(self) -> int | None:
        learner = self._learner
        if learner.trainer.updates != self._published and self._publish_due():
            self._published = learner.trainer.updates
            self._coordinator.publisher.publish(learner.snapshot())
        self._record_replay()
        if self._store_due():
            self._record_store()
        if self._interrupt.requested:
            learner.stop("interrupted")
        learner.run_periodic_tasks()
        if self._log_due() and learner.report:
            log.info("%s", one_line(learner.report))
        if self._holds_a_batch:
            self._activity.wait("the other learners")
        return None if learner.stop_reason else learner.stats.env_steps

    def next_batch(self) -> LoadedBatch | None:
        if not (batch := self._prefetcher.get(0)):
            self._activity.wait(self._store.trouble or self._prefetcher.waiting_for)
            batch = self._prefetcher.get(0.05)
        self._holds_a_batch = batch is not None
        return batch

    def train(self, batch: LoadedBatch, env_steps: int) -> None:
        self._holds_a_batch = False
        self._activity.work()
        self._prefetcher.priorities.extend(self._learner.train(batch, env_steps))

    def _end_run(self, interrupt: Interrupt) -> None:
        """Ends the run.

        At a limit the evaluator stays to score the last weights, unless Ctrl-C comes.
        """
        learner, coordinator, version = (
            self._learner,
            self._coordinator,
            self._learner.trainer.updates,
        )
        seconds = learner.begin_final_evaluation() if coordinator.has_evaluator else 0.0
        coordinator.publisher.publish(learner.snapshot())
        coordinator.end_run(learner.stop_reason, final_version=version, final_seconds=seconds)
        deadline = time.monotonic() + (seconds and seconds + _HAND_IN_SECONDS)
        while time.monotonic() < deadline and coordinator.has_evaluator and not interrupt.requested:
            if learner.evaluated_updates == version or learner.run_dir.stop_request.exists():
                return
            self._activity.wait("the evaluation of the last weights")
            time.sleep(0.02)
            self._record_store()

    def _record_replay(self) -> None:
        while self._prefetcher.news:
            news = self._prefetcher.news.popleft()
            if isinstance(news, Progress):
                self._learner.stats.record_actor(news)
            else:
                self._learner.stats.record_replay(news)

    def _record_store(self) -> None:
        learner, coordinator = self._learner, self._coordinator
        coordinator.check()
        while coordinator.evaluations:
            evaluation = coordinator.evaluations.popleft()
            learner.record_evaluation(evaluation.scores, evaluation.parameters)
        if coordinator.stop_reason:
            learner.stop(coordinator.stop_reason)
        statuses = coordinator.statuses
        learner.stats.record_statuses(statuses)
        host = socket.gethostname()
        actors = sum(s.role == "actor" and s.host == host and not s.left for s in statuses)
        threads = learner_threads(self._config, usable_cores(), actors)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
