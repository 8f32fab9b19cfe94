"""`learner`: take the run's lease and its directory, and train."""

import json
import os
from contextlib import closing
from pathlib import Path

from apex_zmq.launch.order import Order
from apex_zmq.reports.logs import log_file
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.lease import Lease
from apex_zmq.run_dir import RunDirectory


def start_learner(order: Order, finder: ReplayFinder, interrupt: Interrupt, started: float) -> None:
    """The directory is not touched until this is the run's one learner."""
    plan = order.plan() if os.environ.get("RANK", "0") == "0" or not _under_torchrun() else None
    from apex_zmq.parts.learner import Learner
    from apex_zmq.roles import teamwork
    from apex_zmq.roles.learner import run_learner

    with teamwork.joined_team(_under_torchrun()) as team, closing(Lease(finder.board)) as lease:
        if plan is None:
            teamwork.run_teammate(team, finder)
            return
        teamwork.expect_teamwork(plan, team)
        if lease.acquire(lambda: interrupt.requested):
            with order.directory(plan) as run_dir, log_file(run_dir.logs / "learner.log"):
                started -= run_dir.earlier_seconds()
                learner = Learner(plan, run_dir, started, order.initial, team)
                run_learner(learner, lease, finder, interrupt, alone=True)


def start_child_learner(
    order: Order, finder: ReplayFinder, interrupt: Interrupt, started: float
) -> None:
    """Under `train`, which holds the directory and gives its plan as the config.

    After a crash it goes on from the checkpoint.
    """
    from apex_zmq.parts.learner import Learner
    from apex_zmq.resolve import Plan
    from apex_zmq.roles.learner import run_learner

    run_dir = RunDirectory(order.run_dir or "")
    plan = Plan.of(json.loads(Path(str(order.source)).read_bytes()))
    with closing(Lease(finder.board)) as lease:
        if lease.acquire(lambda: interrupt.requested):
            with run_dir.writing():
                learner = Learner(plan, run_dir, started, order.initial)
                run_learner(learner, lease, finder, interrupt, alone=False)


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
