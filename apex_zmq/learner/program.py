"""The learner program: trains on the replay's batches, and publishes parameters."""

import logging
import socket
import time
import uuid
from contextlib import closing

import torch

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.display.text import ending, one_line
from apex_zmq.errors import DivergedError
from apex_zmq.fitting.hardware import learner_threads
from apex_zmq.learner.cluster.coordinator import Coordinator
from apex_zmq.learner.cluster.lease import Lease
from apex_zmq.learner.cluster.publishing_pace import PublishingPace
from apex_zmq.learner.data_parallel import broadcast_start
from apex_zmq.learner.feed.loader import LoadedBatch
from apex_zmq.learner.feed.prefetcher import Prefetcher
from apex_zmq.learner.learner import Learner
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.monitoring.resume_losses import ReplayLoss
from apex_zmq.seeds import seed_global_generators
from apex_zmq.system.resources import own_cores
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Every
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.records import TICK_SECONDS, Announcement, Wait

log = logging.getLogger(__name__)

_TELL_SECONDS = 600.0  # how long a finished run waits for an absent store, to end the other roles
_HAND_IN_SECONDS = 2.0  # for the last evaluation to reach the learner


def run_learner(
    learner: Learner, lease: Lease, finder: ReplayFinder, interrupt: Interrupt, *, alone: bool
) -> None:
    """Announces the run in Redis, and trains until it ends.

    `alone` says that the learner was started by hand, and not by the `train` command. If it then
    gets SIGTERM, as at a reboot, the run's other processes keep running.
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
        prefetcher = Prefetcher(finder, run.run_id, learner.pipeline)
        _Training(learner, prefetcher, coordinator, interrupt).run(alone)
    log.info("%s", ending(learner.report))


class _Training:
    def __init__(
        self,
        learner: Learner,
        prefetcher: Prefetcher,
        coordinator: Coordinator,
        interrupt: Interrupt,
    ) -> None:
        self._config = learner.resolved.config
        self._learner = learner
        self._prefetcher = prefetcher
        self._coordinator = coordinator
        self._activity = coordinator.lease.activity
        self._store = coordinator.store
        self._interrupt = interrupt
        self._replay_loss = ReplayLoss(self._config, learner.run_dir)
        self._holds_a_batch = False
        self._pace = PublishingPace(learner.trainer.algorithm, learner.trainer.updates)
        self._store_due = Every(TICK_SECONDS / 2)
        self._log_due = Every(10.0, wait_first=True)

    def run(self, alone: bool) -> None:
        """Trains until the run ends, and tells the actors, replay and evaluator to end too.

        After any failure but divergence, they are left to wait for a new learner.
        """
        learner, coordinator, interrupt = self._learner, self._coordinator, self._interrupt
        try:
            with learner.recording(), learner.trainer.kernels(), closing(self._prefetcher):
                train_until_stopped(self, learner.trainer.group)
                if alone and learner.stopping.reason == "interrupted" and not interrupt.by_keyboard:
                    log.info("the other roles stay, and wait for a learner with --resume")
                else:
                    self._end_run()
                self._record_replay()
                self._record_store()
        except DivergedError as error:
            coordinator.end_run(str(error), failed=True)
            raise
        if not alone:
            return
        deadline = time.monotonic() + _TELL_SECONDS
        while not (coordinator.end_is_posted or interrupt.requested or time.monotonic() > deadline):
            coordinator.check()
            self._activity.wait(f"{self._store.trouble or 'the store'}, to end the other roles")
            time.sleep(0.02)

    def take_turn(self) -> int | None:
        learner = self._learner
        if self._pace.is_due(learner.trainer.updates):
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
        return None if learner.stopping.reason else learner.stats.env_steps

    def next_batch(self) -> LoadedBatch | None:
        if not (batch := self._prefetcher.get(0)):
            trouble = self._store.trouble
            self._activity.wait(*(Wait(trouble) if trouble else self._prefetcher.waiting_for))
            batch = self._prefetcher.get(0.05)
        self._holds_a_batch = batch is not None
        return batch

    def train(self, batch: LoadedBatch, env_steps: int) -> None:
        self._holds_a_batch = False
        self._activity.work()
        self._prefetcher.priorities.extend(self._learner.train(batch, env_steps))

    def _end_run(self) -> None:
        """Tells the other processes to end, and waits for any evaluation of the final weights."""
        learner, coordinator, interrupt = self._learner, self._coordinator, self._interrupt
        stopping, version = learner.stopping, learner.trainer.updates
        seconds = learner.begin_final_evaluation() if coordinator.has_evaluator else 0.0
        coordinator.publisher.publish(learner.snapshot())
        coordinator.end_run(stopping.reason, final_version=version, final_seconds=seconds)
        deadline = time.monotonic() + (seconds + _HAND_IN_SECONDS if seconds else 0)
        while time.monotonic() < deadline and coordinator.has_evaluator and not interrupt.requested:
            if stopping.evaluated_updates == version or learner.run_dir.stop_request.exists():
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
        self._replay_loss.record_statuses(statuses)
        hosts = [s.host for s in statuses if s.role == "actor" and not s.left]
        self._pace.other_hosts = len({*hosts} - {socket.gethostname()})
        threads = learner_threads(self._config, own_cores(), hosts.count(socket.gethostname()))
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
