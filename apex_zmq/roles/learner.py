"""The learner program: trains on the loader's batches, and publishes parameters."""

import logging
import socket
import uuid
from contextlib import AbstractContextManager, closing

import torch

from apex_zmq.errors import DivergedError
from apex_zmq.parts.learner import Learner
from apex_zmq.reports.activity import Activity
from apex_zmq.reports.text import ending, one_line
from apex_zmq.resolve import Plan
from apex_zmq.roles.background import Background
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.lease import Lease
from apex_zmq.roles.liaison import Liaison
from apex_zmq.roles.loader import Loader
from apex_zmq.run_dir import RunDirectory
from apex_zmq.threads import learner_threads, torch_threads, usable_cores
from apex_zmq.timers import Every
from apex_zmq.transport.board import Board
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.notices import TICK_SECONDS, Announcement

log = logging.getLogger(__name__)


def run_learner(
    board: Board,
    interrupt: Interrupt,
    plan: Plan,
    directory: AbstractContextManager[RunDirectory],
    started: float,
) -> None:
    """`directory` is entered only once this is the run's one learner."""
    activity = Activity("learner")
    lease = Lease(board, "learner", activity)
    if not lease.acquire(lambda: interrupt.requested):
        return
    try:
        with directory as run_dir, torch_threads(1):
            activity.work()
            learner = Learner(plan, run_dir, started)
            log.info("training on %s, in %s", learner.trainer.device, run_dir.path)
            run = Announcement(
                run_id=uuid.uuid4().hex,
                config=plan.config.model_dump(mode="json"),
                spaces=plan.spaces.model_dump(mode="json"),
                layout=learner.layout,
            )
            with closing(Liaison(board, run, learner, activity, lease)) as liaison:
                loader = Loader(board, run.run_id, learner.feeder)
                _Training(plan, learner, loader, liaison, activity, board).run(interrupt)
            log.info("%s", ending(learner.report))
    finally:
        Background(lease.release).join()


class _Training:
    def __init__(
        self,
        plan: Plan,
        learner: Learner,
        loader: Loader,
        liaison: Liaison,
        activity: Activity,
        board: Board,
    ) -> None:
        self._config = plan.config
        self._learner = learner
        self._loader = loader
        self._liaison = liaison
        self._activity = activity
        self._board = board

    def run(self, interrupt: Interrupt) -> None:
        """After any failure but divergence the other roles stay, and wait for a new learner."""
        try:
            with self._learner.recording(), closing(self._loader):
                self._loop(interrupt)
                self._liaison.end_run(self._learner.stop_reason)
                self._hear_replay()
                self._hear_store()
        except DivergedError as error:
            self._liaison.end_run(str(error), failed=True)
            raise

    def _loop(self, interrupt: Interrupt) -> None:
        learner, loader, published = self._learner, self._loader, 0
        publish_due = Every(self._config.learner.publish_seconds)
        store_due = Every(TICK_SECONDS / 2)
        log_due = Every(10.0, wait_first=True)
        while not learner.stop_reason:
            if not (loaded := loader.get(0)):
                self._activity.wait(self._board.trouble or loader.waiting_for)
                loaded = loader.get(0.05)
            if loaded:
                self._activity.work()
                loader.priorities.extend(learner.train(loaded))
            if learner.trainer.updates != published and publish_due():
                published = learner.trainer.updates
                self._liaison.publish(learner.snapshot())
            self._hear_replay()
            if store_due():
                self._hear_store()
            if interrupt.requested:
                learner.stop("interrupted")
            learner.keep_house()
            if log_due() and learner.report:
                log.info("%s", one_line(learner.report))

    def _hear_replay(self) -> None:
        while self._loader.news:
            news = self._loader.news.popleft()
            if isinstance(news, Progress):
                self._learner.ledger.hear_actor(news)
            else:
                self._learner.ledger.hear_replay(news)

    def _hear_store(self) -> None:
        learner, liaison = self._learner, self._liaison
        liaison.thread.check()
        while liaison.evaluations:
            evaluation = liaison.evaluations.popleft()
            learner.record_evaluation(evaluation.returns, evaluation.parameters)
        if liaison.stop_reason:
            learner.stop(liaison.stop_reason)
        statuses = liaison.statuses
        learner.ledger.hear_statuses(statuses)
        host = socket.gethostname()
        actors = sum(s.role == "actor" and s.host == host and not s.left for s in statuses)
        threads = learner_threads(self._config, usable_cores(), actors)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
