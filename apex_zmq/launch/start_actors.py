"""Starts and supervises several actor processes on one host."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial

from apex_zmq.actor import weight_cache
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.config.operations import RestartSettings
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.processes.fork_server import ForkServer
from apex_zmq.processes.process_group import Files, Process, ProcessGroup, terminate, wait_out
from apex_zmq.processes.supervised_process import SupervisedProcess
from apex_zmq.system.signals import Interrupt
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)


def run_actors(
    count: int,
    arguments: Sequence[str],
    render: bool,
    variables: Mapping[str, str],
    store: StoreClient,
    interrupt: Interrupt,
    own: RestartSettings | None,
) -> None:
    """Supervises actors until the run has ended, or all of them have exited or been given up."""
    with (
        ProcessGroup() as process_group,
        ForkServer(process_group) as fork_server,
        RunWatcher(store, "actors", interrupt, unseen=True) as watcher,
    ):
        shared = {weight_cache.VARIABLE: process_group.memory_file()} if count > 1 else {}

        def start(number: int, files: Files) -> Process:
            command = ["actor", *(["--render"] if render and not number else []), *arguments]
            return fork_server.start_command(command, variables, files=files | shared)

        actors = running = [
            SupervisedProcess(
                f"actor-process-{i}", partial(start, i), process_group, may_leave=True
            )
            for i in range(count)
        ]
        while running and not watcher.ending:
            run = watcher.newest
            settings = own or RestartSettings(**run.config["restart"] if run else {})
            for actor in running:
                actor.supervise(settings)
                if actor.status:
                    log.error("giving up on %s: it %s", actor.name, actor.fate)
            running = [actor for actor in running if actor.status is None]
            time.sleep(0.05)
        processes = [actor.process for actor in actors]
        wait_out(processes, 0 if interrupt.requested else 2)
        terminate(processes, 3.5)
    if failed := [actor for actor in actors if actor.status]:
        error = ConfigError if {actor.status for actor in failed} == {2} else RunError
        cause = failed[0].message and f": {failed[0].message}"
        raise error(f"{len(failed)} of {count} actors failed; one {failed[0].fate}{cause}")
