"""`learner`: take the run's lease and its directory, and train."""

import os
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext

from apex_zmq.launch import inheritance
from apex_zmq.launch.order import Order
from apex_zmq.reports.logs import log_file
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.lease import Lease
from apex_zmq.roles.stop_listener import StopListener
from apex_zmq.run_dir import RunDirectory


def start_learner(order: Order, finder: ReplayFinder, interrupt: Interrupt, started: float) -> None:
    """The directory's contents do not change until this is the run's one learner."""
    if _under_torchrun() and os.environ.get("RANK", "0") != "0":
        _start_teammate(finder)
        return
    order.settings()  # most mistakes show before anything is written
    with ExitStack() as stack:
        lease = stack.enter_context(closing(Lease(finder.board)))
        listener = stack.enter_context(closing(StopListener(finder.board, lease.activity)))
        with starting(order):
            plan = order.plan()
            from apex_zmq.parts.learner import Learner
            from apex_zmq.roles import teamwork
            from apex_zmq.roles.learner import run_learner

            team = stack.enter_context(teamwork.joined_team(_under_torchrun()))
            teamwork.expect_teamwork(plan, team)
            if not lease.acquire(lambda: interrupt.requested):
                return
            run_dir = stack.enter_context(order.directory(plan))
        with log_file(run_dir.logs / "learner.log"):
            started -= run_dir.earlier_seconds()
            learner = Learner(plan, run_dir, started, order.initial, team)
            listener.hand_over(learner.stop)
            run_learner(learner, lease, finder, interrupt, alone=True)


def start_child_learner(
    order: Order, finder: ReplayFinder, interrupt: Interrupt, started: float
) -> None:
    """Under `train`, which holds the directory and hands down its plan.

    After a crash it goes on from the checkpoint.
    """
    from apex_zmq.parts.learner import Learner
    from apex_zmq.roles.learner import run_learner

    run_dir, plan = RunDirectory(order.run_dir or ""), inheritance.inherited_plan()
    with closing(Lease(finder.board)) as lease:
        if lease.acquire(lambda: interrupt.requested):
            with run_dir.writing():
                learner = Learner(plan, run_dir, started, order.initial)
                run_learner(learner, lease, finder, interrupt, alone=False)


def starting(order: Order) -> AbstractContextManager[None]:
    """Marks the directory of a resumed run while the slow imports and checks last."""
    return RunDirectory(order.run_dir or "").starting() if order.resume else nullcontext()


def _start_teammate(finder: ReplayFinder) -> None:
    from apex_zmq.roles import teamwork

    with teamwork.joined_team(True) as team:
        teamwork.run_teammate(team, finder)


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
