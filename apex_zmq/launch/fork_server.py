"""A process that makes the slow imports once, and then forks each role.

It runs none of the user's code and starts no thread, so a fork of it is as sound as a new process.
Its parent could promise neither. The two talk in packets of JSON, over its standard input.
"""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from apex_zmq.errors import RunError
from apex_zmq.launch.process_group import Files, ProcessGroup, paths_of
from apex_zmq.system import watchdog

ARGUMENT = "--as-fork-server"

_PACKET_BYTES = 1 << 17
_MOST_FILES = 16


class Forked:
    def __init__(self, pid: int, fork_server: "ForkServer") -> None:
        self.pid = pid
        self.status: int | None = None
        self._fork_server = fork_server

    def poll(self) -> int | None:
        while self.status is None and self._fork_server.record(socket.MSG_DONTWAIT):
            pass
        return self.status

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if number == watchdog.TRACEBACK_SIGNAL else os.kill)(self.pid, number)


class ForkServer:
    """Starts roles through the fork server.

    If that dies, its children are killed and it is restarted.
    """

    def __init__(self, process_group: ProcessGroup) -> None:
        self._process_group = process_group
        self._living: dict[int, Forked] = {}
        self._channel: socket.socket | None = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._channel:
            self._channel.close()

    def start_command(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        log: Path | None = None,
        files: Files | None = None,
    ) -> Forked:
        files = files or {}
        request = {"arguments": arguments, "env": variables, "log": log, "files": [*files]}
        packet = json.dumps(request, default=str).encode()
        for _ in range(2):
            self._channel = self._channel or self._open()
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._channel, [packet], [*files.values()])
            while news := self.record():
                if news.status is None:
                    return news
        raise RunError("the process that starts the roles keeps dying")

    def record(self, flags: int = 0) -> Forked | None:
        """Returns the next child that has begun or ended."""
        try:
            packet = self._channel.recv(_PACKET_BYTES, flags) if self._channel else b""
        except BlockingIOError:
            return None
        except ConnectionError:
            packet = b""
        if not packet:
            self._bury()
            return None
        pid, status = json.loads(packet)
        child = self._living.setdefault(pid, Forked(pid, self))
        child.status = status
        (self._process_group.add_group if status is None else self._process_group.end_group)(pid)
        return child if status is None else self._living.pop(pid)

    def _open(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process_group.start_command([ARGUMENT], {}, stdin=theirs.fileno())
        return ours

    def _bury(self) -> None:
        self.__exit__()
        orphans, self._living, self._channel = self._living, {}, None
        for child in orphans.values():
            self._process_group.end_group(child.pid)
            child.status = -signal.SIGKILL


def serve() -> list[str]:
    """Runs the fork server, after its imports. It returns only in a child, with the arguments."""
    gc.freeze()  # or each child's collector would copy every page
    with socket.socket(fileno=os.dup(0)) as channel, contextlib.suppress(ConnectionError):
        channel.settimeout(0.02)
        while True:
            with contextlib.suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    news = [ended[0], os.waitstatus_to_exitcode(ended[1])]
                    channel.send(json.dumps(news).encode())
            try:
                packet, descriptors, *_ = socket.recv_fds(channel, _PACKET_BYTES, _MOST_FILES)
            except TimeoutError:
                continue
            if not packet:
                break
            if not (pid := os.fork()):
                return _become(json.loads(packet), descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            with contextlib.suppress(ProcessLookupError):
                os.setpgid(pid, pid)  # here too, so that it holds before the parent hears
            channel.send(json.dumps([pid, None]).encode())
    sys.exit()


def _become(request: dict[str, Any], descriptors: list[int]) -> list[str]:
    import numpy as np
    import torch

    os.setpgid(0, 0)
    np.random.seed()  # an environment may draw from these, and must not repeat its sibling
    torch.default_generator.seed()
    os.environ.update(
        request["env"] | paths_of(dict(zip(request["files"], descriptors, strict=True)))
    )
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
