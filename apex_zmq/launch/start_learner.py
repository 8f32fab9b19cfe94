"""Starts the `learner` command: it takes the run's lease (a lock in Redis), and trains."""

import os
from contextlib import ExitStack, closing

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.launch import role_inputs
from apex_zmq.launch.run_request import RunRequest
from apex_zmq.learner.cluster.lease import Lease
from apex_zmq.learner.cluster.stop_listener import StopListener
from apex_zmq.monitoring.logs import log_file
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.signals import Interrupt


def start_learner(
    request: RunRequest, finder: ReplayFinder, interrupt: Interrupt, started: float
) -> None:
    """Runs a learner that the user started. It writes the directory only once it has the lease."""
    if _under_torchrun() and os.environ.get("RANK", "0") != "0":
        from apex_zmq.learner import data_parallel

        with data_parallel.joined_group(True) as group:
            data_parallel.run_other_rank(group, finder)
        return
    request.settings()  # most mistakes show before anything is written
    with ExitStack() as stack:
        lease = stack.enter_context(closing(Lease(finder.store)))
        listener = stack.enter_context(closing(StopListener(finder.store, lease.activity)))
        with request.starting():
            resolved = request.resolved()
            from apex_zmq.learner import data_parallel
            from apex_zmq.learner.learner import Learner
            from apex_zmq.learner.program import run_learner

            group = stack.enter_context(data_parallel.joined_group(_under_torchrun()))
            data_parallel.expect_data_parallel(resolved, group)
            if not lease.acquire(lambda: interrupt.requested):
                return
            run_dir = stack.enter_context(request.directory(resolved))
        with log_file(run_dir.logs / "learner.log"):
            started -= run_dir.earlier_seconds()
            learner = Learner(resolved, run_dir, started, request.initial, group)
            listener.hand_over(learner.stop)
            run_learner(learner, lease, finder, interrupt, alone=True)


def start_child_learner(
    request: RunRequest, finder: ReplayFinder, interrupt: Interrupt, started: float
) -> None:
    """Starts a learner under `train`, which holds the directory and passes on the resolved config.

    A learner that `train` restarts after a crash goes on from the checkpoint.
    """
    from apex_zmq.learner.learner import Learner
    from apex_zmq.learner.program import run_learner

    run_dir, resolved = RunDirectory(request.run_dir or ""), role_inputs.inherited_config()
    with closing(Lease(finder.store)) as lease:
        if lease.acquire(lambda: interrupt.requested):
            with run_dir.writing():
                learner = Learner(resolved, run_dir, started, request.initial)
                run_learner(learner, lease, finder, interrupt, alone=False)


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
