"""The ZeroMQ sockets. No call blocks for long, and closing never waits for a peer that is gone."""

import time
from typing import Any

import zmq

from apex_zmq.errors import ConfigError

_QUEUED_MESSAGES = 8  # for each peer; receipts keep actors well under this
_REPLY_SECONDS = 10.0


def _open(kind: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.hwm = _QUEUED_MESSAGES
    socket.immediate = 1  # or messages would queue for a dead peer
    socket.reconnect_ivl = 50
    socket.tcp_keepalive = 1
    return socket


class ReplaySockets:
    """The replay's PULL socket for actors and REP socket for the learner."""

    def __init__(self, host: str, actor_port: int, learner_port: int) -> None:
        """Port 0 takes a free one."""
        self._pull, self._rep = _open(zmq.PULL), _open(zmq.REP)
        try:
            self.actor_port = _bind(self._pull, host, actor_port, "--actor-port")
            self.learner_port = _bind(self._rep, host, learner_port, "--learner-port")
        except ConfigError:
            self.close()
            raise
        self._poller = zmq.Poller()
        for socket in (self._pull, self._rep):
            self._poller.register(socket, zmq.POLLIN)

    def receive(self, seconds: float) -> tuple[bytes | None, bytes | None]:
        """The next delivery and the next request, where there is one. A request needs a `reply`."""
        ready: dict[Any, int] = dict(self._poller.poll(round(seconds * 1000)))
        delivery = b"".join(self._pull.recv_multipart()) if self._pull in ready else None
        request = b"".join(self._rep.recv_multipart()) if self._rep in ready else None
        return delivery, request

    def reply(self, data: bytes) -> None:
        self._rep.send(data, copy=False)

    def close(self) -> None:
        self._pull.close()
        self._rep.close()


def _bind(socket: zmq.Socket[bytes], host: str, port: int, flag: str) -> int:
    try:
        socket.bind(f"tcp://{host}:{port or '*'}")
    except zmq.ZMQError as error:
        if error.errno == zmq.EADDRINUSE:
            raise ConfigError(f"{flag}: port {port} on {host} is already in use") from None
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])


class Pusher:
    """An actor's PUSH socket."""

    def __init__(self, address: str) -> None:
        self._socket = _open(zmq.PUSH)
        self._socket.connect(address)

    def send(self, data: bytes, seconds: float) -> bool:
        """False if the replay was not connected within `seconds`."""
        return _send(self._socket, data, seconds)

    def close(self) -> None:
        self._socket.close()


class Requester:
    """The learner's REQ socket. A request that gets no reply is given up, and another can go."""

    def __init__(self, address: str) -> None:
        self._socket = _open(zmq.REQ)
        self._socket.req_relaxed = 1
        self._socket.req_correlate = 1
        self._socket.connect(address)
        self._deadline = 0.0

    @property
    def expecting(self) -> bool:
        return time.monotonic() < self._deadline

    def send(self, data: bytes, seconds: float) -> bool:
        sent = _send(self._socket, data, seconds)
        if sent:
            self._deadline = time.monotonic() + _REPLY_SECONDS
        return sent

    def receive(self, seconds: float) -> memoryview | None:
        if not self._socket.poll(round(seconds * 1000)):
            return None
        try:
            reply = self._socket.recv(zmq.NOBLOCK, copy=False)
        except zmq.Again:  # it was the late reply to a request that had been given up
            return None
        self._deadline = 0.0
        return reply.buffer

    def close(self) -> None:
        self._socket.close()


def _send(socket: zmq.Socket[bytes], data: bytes, seconds: float) -> bool:
    socket.sndtimeo = round(seconds * 1000)
    try:
        socket.send(data, copy=False)
    except zmq.Again:
        return False
    return True
