"""The ZeroMQ sockets. No call blocks for long, and closing never waits for a peer that is gone."""

import logging
import time
from typing import Any

import zmq

from apex_zmq.errors import ConfigError
from apex_zmq.transport.codec import MessageError
from apex_zmq.transport.keys import Key, Pair

MOST_MESSAGE_BYTES = 256 << 20  # that the replay takes
_QUEUED_MESSAGES = 8  # for each peer; receipts keep actors well under this
_REPLY_SECONDS = 10.0

Parts = list[zmq.Frame]


def open_socket(context: zmq.Context[Any], kind: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = context.socket(kind)
    socket.linger = 0
    socket.hwm = _QUEUED_MESSAGES
    socket.immediate = 1  # or messages would queue for a dead peer
    socket.reconnect_ivl = 50
    # A link that stays silent is dropped and made anew. TCP alone would keep a rebooted host's
    # connection for hours, and after a partition would wait about as long as it had lasted.
    socket.connect_timeout, socket.tcp_maxrt = 2_000, 8_000
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 4, 2
    return socket


class Doorkeeper:
    """Admits only clients with this key. ZeroMQ's CURVE encryption alone checks no client."""

    def __init__(self, context: zmq.Context[Any], client: Pair) -> None:
        from zmq.auth.thread import ThreadAuthenticator  # imports asyncio

        self._client = client.public
        quiet = logging.Logger("zap", logging.CRITICAL)
        self.thread = ThreadAuthenticator(context, log=quiet)
        self.thread.start()
        self.thread.configure_curve_callback(credentials_provider=self)

    def callback(self, domain: str, client: bytes) -> bool:
        return client == self._client


class ReplaySockets:
    """The replay's PULL socket for actors and REP socket for the learner."""

    def __init__(
        self, host: str, actor_port: int, learner_port: int, key: Key | None = None
    ) -> None:
        """Binds both sockets. For port 0, the system picks a free port."""
        self._context = zmq.Context()  # its own, since a context has one authenticator
        self._doorkeeper = Doorkeeper(self._context, key.client) if key else None
        self._pull, self._rep = (
            open_socket(self._context, zmq.PULL),
            open_socket(self._context, zmq.REP),
        )
        self._poller = zmq.Poller()
        for socket in (self._pull, self._rep):
            # `body_of` checks sizes first, since ZeroMQ silently drops the whole connection.
            socket.maxmsgsize = 2 * MOST_MESSAGE_BYTES
            if key:
                socket.curve_server, socket.curve_secretkey = 1, key.replay.secret
            self._poller.register(socket, zmq.POLLIN)
        try:
            self.actor_port = _bind(self._pull, host, actor_port, "--actor-port")
            self.learner_port = _bind(self._rep, host, learner_port, "--learner-port")
        except ConfigError:
            self.close()
            raise

    def receive(self, seconds: float) -> tuple[Parts, Parts]:
        """Waits up to `seconds` for a message, and returns an actor's and a learner's.

        Each is an empty list if none has come. The caller must `reply` to the learner's.
        """
        ready: dict[Any, int] = dict(self._poller.poll(round(seconds * 1000)))
        return (
            _receive(self._pull) if self._pull in ready else [],
            _receive(self._rep) if self._rep in ready else [],
        )

    def waiting_delivery(self) -> Parts:
        return _receive(self._pull)

    def reply(self, data: bytes) -> None:
        self._rep.send(data, copy=False)

    def close(self) -> None:
        self._pull.close()
        self._rep.close()
        if self._doorkeeper:
            self._doorkeeper.thread.stop()
        self._context.term()


def body_of(parts: Parts) -> memoryview:
    """Returns a message's bytes. Raises MessageError if it has several parts or is too large."""
    if len(parts) != 1:
        raise MessageError(f"it has {len(parts)} parts, not 1")
    if len(parts[0]) > MOST_MESSAGE_BYTES:
        raise MessageError(f"it has {len(parts[0]):,} bytes, over {MOST_MESSAGE_BYTES:,}")
    return parts[0].buffer


def _receive(socket: zmq.Socket[bytes]) -> Parts:
    try:
        return socket.recv_multipart(zmq.NOBLOCK, copy=False)
    except zmq.Again:  # REP drops a request that has no envelope, after it has shown as ready
        return []


def _bind(socket: zmq.Socket[bytes], host: str, port: int, flag: str) -> int:
    try:
        socket.bind(f"tcp://{host}:{port or '*'}")
    except zmq.ZMQError as error:
        if error.errno == zmq.EADDRINUSE:
            raise ConfigError(f"{flag}: port {port} on {host} is already in use") from None
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])


class _Client:
    def __init__(self, kind: int, address: str, key: Key | None) -> None:
        self._socket = socket = open_socket(zmq.Context.instance(), kind)
        if kind == zmq.REQ:  # it may send again without a reply, and then ignores the late one
            socket.req_relaxed = socket.req_correlate = 1
        if key:
            socket.curve_serverkey = key.replay.public
            socket.curve_publickey, socket.curve_secretkey = key.client
        socket.connect(address)

    @property
    def connected(self) -> bool:
        """Returns whether the replay is connected, and not so far behind that a send would wait."""
        return bool(int(self._socket.get(zmq.EVENTS)) & zmq.POLLOUT)

    def send(self, data: bytes, seconds: float) -> bool:
        """Sends the data. Returns False if the replay was not connected within `seconds`."""
        self._socket.sndtimeo = round(seconds * 1000)
        try:
            self._socket.send(data, copy=False)
        except zmq.Again:
            return False
        return True

    def close(self) -> None:
        self._socket.close()


class Pusher(_Client):
    """An actor's PUSH socket."""

    def __init__(self, address: str, key: Key | None = None) -> None:
        super().__init__(zmq.PUSH, address, key)


class Requester(_Client):
    """The learner's REQ socket. A request that gets no reply is given up, and another can go."""

    def __init__(self, address: str, key: Key | None = None) -> None:
        super().__init__(zmq.REQ, address, key)
        self._deadline = 0.0

    @property
    def expecting(self) -> bool:
        return time.monotonic() < self._deadline

    def send(self, data: bytes, seconds: float) -> bool:
        sent = super().send(data, seconds)
        if sent:
            self._deadline = time.monotonic() + _REPLY_SECONDS
        return sent

    def receive(self, seconds: float) -> memoryview | None:
        if not self._socket.poll(round(seconds * 1000)):
            return None
        if not (parts := _receive(self._socket)):
            return None  # it was the late reply to a request that had been given up
        self._deadline = 0.0
        return parts[0].buffer
