"""The learner program: trains on the loader's batches, and publishes parameters."""

import logging
import socket
import time
import uuid
from contextlib import closing

import torch

from apex_zmq.errors import DivergedError
from apex_zmq.parts.learner import Learner
from apex_zmq.reports.activity import Activity
from apex_zmq.reports.text import ending, one_line
from apex_zmq.resources import usable_cores
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.lease import Lease
from apex_zmq.roles.liaison import Liaison
from apex_zmq.roles.loader import Loader
from apex_zmq.roles.teamwork import agree, brief
from apex_zmq.seeds import seed_global_generators
from apex_zmq.threads import learner_threads, torch_threads
from apex_zmq.timers import Every
from apex_zmq.transport.board import Board
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.notices import TICK_SECONDS, Announcement

log = logging.getLogger(__name__)

_TELL_SECONDS = 600.0  # that a finished run waits for an absent store, to end the other roles
_HAND_IN_SECONDS = 2.0


def run_learner(
    learner: Learner, lease: Lease, finder: ReplayFinder, interrupt: Interrupt, *, alone: bool
) -> None:
    """A learner that was started `alone` and gets SIGTERM, as at a reboot, ends no other role."""
    lease.activity.work()
    seed_global_generators(learner.plan.config.seed)
    log.info("training on %s, in %s", learner.trainer.device, learner.run_dir.path)
    run = Announcement(
        run_id=uuid.uuid4().hex,
        lineage=learner.lineage,
        layout=learner.layout,
        **learner.plan.as_data(),
    )
    brief(run, learner.trainer)
    with torch_threads(1), closing(Liaison(finder.board, run, learner, lease)) as liaison:
        loader = Loader(finder, run.run_id, learner.feeder, learner.plan.config.learner.loaders)
        _Training(learner, loader, liaison, lease.activity, finder.board).run(interrupt, alone)
    log.info("%s", ending(learner.report))


class _Training:
    def __init__(
        self, learner: Learner, loader: Loader, liaison: Liaison, activity: Activity, board: Board
    ) -> None:
        self._config = learner.plan.config
        self._learner = learner
        self._loader = loader
        self._liaison = liaison
        self._activity = activity
        self._board = board

    def run(self, interrupt: Interrupt, alone: bool) -> None:
        """After any failure but divergence the other roles stay, and wait for a new learner."""
        learner, liaison = self._learner, self._liaison
        try:
            with learner.recording(), closing(self._loader):
                self._loop(interrupt)
                if alone and learner.stop_reason == "interrupted" and not interrupt.by_keyboard:
                    log.info("the other roles stay, and wait for a learner with --resume")
                else:
                    self._end_run(interrupt)
                self._hear_replay()
                self._hear_store()
        except DivergedError as error:
            liaison.end_run(str(error), failed=True)
            raise
        deadline = time.monotonic() + _TELL_SECONDS * alone
        while not (liaison.end_is_posted or interrupt.requested) and time.monotonic() < deadline:
            liaison.check()
            self._activity.wait(f"{self._board.trouble or 'the store'}, to end the other roles")
            time.sleep(0.02)

    def _loop(self, interrupt: Interrupt) -> None:
        learner, loader, published = self._learner, self._loader, self._learner.trainer.updates
        publish_due = Every(self._config.learner.publish_seconds)
        store_due = Every(TICK_SECONDS / 2)
        log_due = Every(10.0, wait_first=True)
        loaded = None
        while True:
            if not (learner.stop_reason or (loaded := loaded or loader.get(0))):
                self._activity.wait(self._board.trouble or loader.waiting_for)
                loaded = loader.get(0.05)
            said = (loaded is not None, not learner.stop_reason, learner.ledger.env_steps)
            ready, going, _ = agree(learner.trainer.team, *said)
            if not going:
                return
            if ready and loaded:
                self._activity.work()
                loader.priorities.extend(learner.train(loaded))
                loaded = None
            elif loaded:
                self._activity.wait("the other learners")
            if learner.trainer.updates != published and publish_due():
                published = learner.trainer.updates
                self._liaison.publisher.publish(learner.snapshot())
            self._hear_replay()
            if store_due():
                self._hear_store()
            if interrupt.requested:
                learner.stop("interrupted")
            learner.keep_house()
            if log_due() and learner.report:
                log.info("%s", one_line(learner.report))

    def _end_run(self, interrupt: Interrupt) -> None:
        """At a limit the evaluator stays to score the last weights, unless Ctrl-C comes."""
        learner, liaison, version = self._learner, self._liaison, self._learner.trainer.updates
        seconds = learner.begin_final_evaluation() if liaison.has_evaluator else 0.0
        liaison.publisher.publish(learner.snapshot())
        liaison.end_run(learner.stop_reason, final_version=version, final_seconds=seconds)
        deadline = time.monotonic() + (seconds and seconds + _HAND_IN_SECONDS)
        while time.monotonic() < deadline and liaison.has_evaluator and not interrupt.requested:
            if learner.evaluated_updates == version or learner.run_dir.stop_request.exists():
                return
            self._activity.wait("the evaluation of the last weights")
            time.sleep(0.02)
            self._hear_store()

    def _hear_replay(self) -> None:
        while self._loader.news:
            news = self._loader.news.popleft()
            if isinstance(news, Progress):
                self._learner.ledger.hear_actor(news)
            else:
                self._learner.ledger.hear_replay(news)

    def _hear_store(self) -> None:
        learner, liaison = self._learner, self._liaison
        liaison.check()
        while liaison.evaluations:
            evaluation = liaison.evaluations.popleft()
            learner.record_evaluation(evaluation.scores, evaluation.parameters)
        if liaison.stop_reason:
            learner.stop(liaison.stop_reason)
        statuses = liaison.statuses
        learner.ledger.hear_statuses(statuses)
        host = socket.gethostname()
        actors = sum(s.role == "actor" and s.host == host and not s.left for s in statuses)
        threads = learner_threads(self._config, usable_cores(), actors)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
