"""A fork server: a process that makes slow imports once, and then forks a child for each request.

The server is a new interpreter, so its children inherit no lock, thread pool or CUDA state from the
client that asks for them. Each child leads a process group, which is killed when the child ends.
The client and the server exchange packets of JSON. The standard library's fork server cannot do
this job: a process has only one, and each of its children runs the user's main script again.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from apex_zmq.system import watchdog

_PACKET_BYTES = 1 << 17
_MOST_DESCRIPTORS = 16
_POLL_SECONDS = 0.02


def kill_group(leader: int) -> None:
    """Kills the process group that `leader` leads, if any process is left in it."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class Forked:
    """A child of the fork server, as the client sees it."""

    def __init__(self, pid: int, client: "ForkClient") -> None:
        self.pid = pid
        self.status: int | None = None  # its exit status, once the client has heard of its end
        self._client = client

    def poll(self) -> int | None:
        while self.status is None and self._client.receive(0):
            pass
        return self.status

    def send_signal(self, number: int, /) -> None:
        """Signals the child. `TRACEBACK_SIGNAL` goes to its whole process group."""
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if number == watchdog.TRACEBACK_SIGNAL else os.kill)(self.pid, number)

    def end(self) -> int:
        """Kills the child and all that it has started, and returns its exit status."""
        self.send_signal(signal.SIGKILL)
        while self.status is None:
            self._client.receive(None)
        return self.status


class ForkClient(ABC):
    """Asks a fork server for children. If the server dies, so do they, and it is started again."""

    def __init__(self) -> None:
        self._living: dict[int, Forked] = {}
        self._socket: socket.socket | None = self._connect()

    @abstractmethod
    def _start_server(self, descriptor: int) -> None:
        """Starts a process that calls `serve` with this descriptor."""

    def _note(self, child: Forked) -> None:  # noqa: B027
        """A subclass's hook, which is called when a child has begun and again when it has ended."""

    def fork(self, request: Any, descriptors: Sequence[int]) -> Forked | None:
        """Forks a child, in which the call of `serve` returns `request` and the file `descriptors`.

        Returns the child, or None if the server dies twice before it has forked.
        """
        packet = json.dumps(request, default=str).encode()
        for _ in range(2):
            self._socket = self._socket or self._connect()
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._socket, [packet], descriptors)
            while self._socket:
                watchdog.beat()  # the server's imports may take long
                child = self.receive(_POLL_SECONDS)
                if child and child.status is None:
                    return child
        return None

    def receive(self, seconds: float | None) -> Forked | None:
        """Returns the next child that begins or ends, if the server reports one within the time."""
        if self._socket is None:
            return None
        self._socket.settimeout(seconds)
        try:
            packet = self._socket.recv(_PACKET_BYTES)
        except (BlockingIOError, TimeoutError):
            return None
        except ConnectionError:
            packet = b""
        if packet:
            return self._update(*json.loads(packet))
        self.close()  # the server has died
        for pid in [*self._living]:
            kill_group(pid)
            self._update(pid, -signal.SIGKILL)
        return None

    def close(self) -> None:
        """Disconnects from the server, which then exits."""
        if self._socket:
            self._socket.close()
        self._socket = None

    def _connect(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._start_server(theirs.fileno())
        return ours

    def _update(self, pid: int, status: int | None) -> Forked:
        if status is None:
            child = self._living[pid] = Forked(pid, self)
        else:
            child = self._living.pop(pid)
        child.status = status
        self._note(child)
        return child


def serve(descriptor: int, *, kills_children: bool) -> tuple[Any, list[int]]:
    """Runs the fork server. It returns only in a child, with that child's request and descriptors.

    The server exits when its client has gone. With `kills_children`, it first kills its children.
    """
    gc.freeze()  # or each child's garbage collector would copy every page
    children: set[int] = set()
    requests = select.poll()
    requests.register(descriptor, select.POLLIN)
    with socket.socket(fileno=descriptor) as client, contextlib.suppress(ConnectionError):
        client.setblocking(True)  # whatever default timeout an imported module has set
        while True:
            _report_exits(client, children)
            if not requests.poll(_POLL_SECONDS * 1000):
                continue
            packet, descriptors, *_ = socket.recv_fds(client, _PACKET_BYTES, _MOST_DESCRIPTORS)
            if not packet:
                break
            if not (pid := os.fork()):
                os.setpgid(0, 0)
                return json.loads(packet), descriptors
            children.add(pid)
            for received in descriptors:
                os.close(received)
            with contextlib.suppress(ProcessLookupError):
                os.setpgid(pid, pid)  # here too, so that it holds before the client hears
            client.send(json.dumps([pid, None]).encode())
    for pid in children if kills_children else ():
        kill_group(pid)
        os.waitpid(pid, 0)
    sys.exit()


def _report_exits(client: socket.socket, children: set[int]) -> None:
    while children:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return
        if pid in children:  # an imported module may have started a process of its own
            children.remove(pid)
            kill_group(pid)
            client.send(json.dumps([pid, os.waitstatus_to_exitcode(status)]).encode())
