"""Talks to Redis on a thread of the learner, so that training never waits for it."""

import threading
import time
from collections import deque

from apex_zmq.display.curve import POINTS, Curve
from apex_zmq.learner.cluster.actor_assignment import ActorAssigner
from apex_zmq.learner.cluster.lease import Lease
from apex_zmq.learner.cluster.publisher import Publisher
from apex_zmq.learner.learner import Learner
from apex_zmq.system.background import Background
from apex_zmq.system.timers import Every, eager_at_first
from apex_zmq.transport.challenges import answer_challenges
from apex_zmq.transport.records import (
    FAREWELL_SECONDS,
    LIVE_SECONDS,
    TICK_SECONDS,
    ActorAssignment,
    Announcement,
    AssignmentRecord,
    Evaluation,
    LearnerHeartbeat,
    Report,
    Status,
    Stop,
)
from apex_zmq.transport.store_client import StoreClient


class Coordinator:
    """Posts the learner's state, and puts what it reads into attributes for the main thread."""

    def __init__(
        self, store: StoreClient, run: Announcement, learner: Learner, lease: Lease
    ) -> None:
        self.statuses: list[Status] = []  # of this run's roles
        self.evaluations: deque[Evaluation] = deque()
        self.stop_reason = ""  # set when the `stop` command asks the run to end
        self.end_is_posted = False
        self.store = store
        self._run = run
        self._run_id = run.run_id
        self._learner = learner
        self.lease = lease
        self._assigner = ActorAssigner(learner.stats.actors.assigned)
        self._curve = Curve(learner.run_dir.spread_reports(POINTS))
        self._assignments: dict[str, ActorAssignment] = {}  # as posted
        self._repeat_due = Every(LIVE_SECONDS)
        self._reported: object = None
        self._stop: Stop | None = None
        self._wake = threading.Event()
        self._closing = False
        self.publisher = Publisher(store, run.run_id, learner)
        self._thread = Background(self._work)

    def check(self) -> None:
        self._thread.check()
        self.publisher.thread.check()

    @property
    def has_evaluator(self) -> bool:
        return any(status.role == "evaluator" and not status.left for status in self.statuses)

    def end_run(
        self, reason: str, *, failed: bool = False, final_version: int = 0, final_seconds: float = 0
    ) -> None:
        """Tells the run's processes to end, and waits briefly for their final step counts."""
        self._stop = Stop(
            run_id=self._run_id,
            reason=reason,
            failed=failed,
            final_version=final_version,
            final_seconds=final_seconds,
        )
        self._wake.set()
        deadline = time.monotonic() + FAREWELL_SECONDS
        while time.monotonic() < deadline and not failed and not self.store.trouble:
            if all(status.left for status in self.statuses if status.envs or status.counts):
                break
            time.sleep(0.01)

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        Background(self._sign_off).join(2.0)

    def _work(self) -> None:
        started = time.monotonic()
        while not self._closing:
            self._wake.clear()
            began = time.thread_time()
            self._tick()
            tick = eager_at_first(TICK_SECONDS, started)
            # Reading hundreds of statuses holds the GIL, which training needs too.
            rest = min(max(tick, 30 * (time.thread_time() - began)), LIVE_SECONDS / 3)
            self._wake.wait(0.05 if self._stop else rest)

    def _tick(self) -> None:
        store = self.store
        self.lease.renew()
        self._post_ending()
        store.post(self._run)
        self.publisher.post_beat()
        answer_challenges(store, self._run_id, self.lease.activity.id)
        store.post_status(self.lease.activity.status(self._run_id))
        if statuses := [status for status in store.statuses() if status.run_id == self._run_id]:
            self.statuses = statuses
            self._post_assignments(self._assigner.assign(statuses))
        for topic in (s.id for s in statuses if s.role == "evaluator" or s.clients is not None):
            if evaluation := store.read(Evaluation, topic, run_id=self._run_id):
                self.evaluations.append(evaluation)
                store.remove(Evaluation, topic)
        if stop := store.read(Stop, run_id=self._run_id):
            self.stop_reason = stop.reason
        self._post_report()

    def _post_assignments(self, assignments: dict[str, ActorAssignment]) -> None:
        posted = {} if self._repeat_due() else self._assignments
        changed = {
            role_id: AssignmentRecord(run_id=self._run_id, assignment=assignment)
            for role_id, assignment in assignments.items()
            if assignment != posted.get(role_id)
        }
        if self.store.post_all(changed):
            self._assignments = assignments

    def _post_report(self) -> None:
        report = self._learner.report
        if report and report is not self._reported:
            self._reported = report
            self._curve.add(report)
            curve, title = self._curve.points, self._learner.resolved.config.title
            self.store.post(Report(run_id=self._run_id, fields=report, curve=curve, title=title))

    def _post_ending(self) -> None:
        if self._stop:
            # It lists the roles' ids, so that it also ends those that have not joined the run yet.
            ids = [status.id for status in self.store.statuses()]
            self.end_is_posted |= self.store.post(self._stop.model_copy(update={"role_ids": ids}))

    def _sign_off(self) -> None:
        self.publisher.close()
        self._thread.join()
        self.lease.renew()  # a learner that was replaced leaves its successor's keys alone
        self._post_ending()
        self._post_report()
        self.store.post_status(self.lease.activity.status(self._run_id, left=True))
        self.store.remove(LearnerHeartbeat)
