"""Starts a run's actors, learner and other programs as forks of a process that has imported torch.

That process, the fork server, runs none of the user's code and starts no thread. So a fork of it is
as sound as a new process, and starts in a fraction of the time.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from apex_zmq.errors import RunError
from apex_zmq.processes.process_group import Files, ProcessGroup, paths_of
from apex_zmq.system import fork_server
from apex_zmq.system.fork_server import Forked as Forked

ARGUMENT = "--as-fork-server"


class ForkServer(fork_server.ForkClient):
    """Starts `apex-zmq` commands, which end when `process_group` does."""

    def __init__(self, process_group: ProcessGroup) -> None:
        self._process_group = process_group
        super().__init__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_command(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        log: Path | None = None,
        files: Files | None = None,
    ) -> Forked:
        files = files or {}
        request = {"arguments": arguments, "env": variables, "log": log, "files": [*files]}
        if child := self.fork(request, [*files.values()]):
            return child
        raise RunError("the process that starts the roles keeps dying")

    def _start_server(self, descriptor: int) -> None:
        self._process_group.start_command([ARGUMENT], {}, stdin=descriptor)

    def _note(self, child: Forked) -> None:
        if child.status is None:
            self._process_group.add_group(child.pid)
        else:
            self._process_group.end_group(child.pid)


def serve() -> list[str]:
    """Serves fork requests from standard input. Returns only in a child, with its command line."""
    import numpy as np
    import torch

    # If the client is killed, its `ProcessGroup` ends the roles, and gives a learner time to save.
    request, descriptors = fork_server.serve(os.dup(0), kills_children=False)
    np.random.seed()  # or environments in two roles would draw the same global random numbers
    torch.default_generator.seed()
    files = dict(zip(request["files"], descriptors, strict=True))
    os.environ.update(request["env"] | paths_of(files))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    if request["log"]:
        with open(request["log"], "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    Path("/proc/self/comm").write_text(f"apex-{request['arguments'][0]}")  # for top and pgrep
    return list(request["arguments"])
