"""The ROUTER socket that clients connect to: who gets in, and who has left."""

import ipaddress
import logging
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils.monitor import recv_monitor_message

from apex_zmq.errors import ConfigError
from apex_zmq.system.timers import Every
from apex_zmq.transport.keys import Key
from apex_zmq.transport.sockets import Doorkeeper, open_socket

log = logging.getLogger(__name__)

_NOBLOCK, _MORE, _SOURCE = int(zmq.NOBLOCK), int(zmq.SNDMORE), int(zmq.SRCFD)  # enums are slow
_QUEUED_MESSAGES = 4  # for each connection, each way
_LEAST_READ_BYTES = 8 << 20  # a message up to this size is read, so that its sender is told why
_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
_HANDSHAKE_MILLISECONDS, _FAREWELL_MILLISECONDS = 5_000, 500


class Door(NamedTuple):
    """Where clients connect. `names` are those of the three settings, for errors."""

    bind: str
    port: int
    key_file: str | Path | None
    names: tuple[str, str, str] = ("actors.bind", "actors.port", "actors.key_file")

    def checked(self) -> tuple[str, Key | None]:
        """Returns the IPv4 address and the key. Raises ConfigError if anyone could get in."""
        try:
            address = socket.gethostbyname(self.bind)
        except (OSError, UnicodeError):
            raise ConfigError(f"{self.names[0]}: {self.bind} is no IPv4 address or host") from None
        if self.key_file:
            return address, Key.read(Path(self.key_file).expanduser(), self.names[2])
        if not ipaddress.ip_address(address).is_loopback:
            raise ConfigError(
                f"{self.names[0]}: {self.bind} lets in anyone who reaches this host. Run `apex-zmq "
                f"keygen FILE --for-clients CLIENT_FILE`, and give FILE as {self.names[2]}"
            )
        return address, None


class Arrival(NamedTuple):
    peer: bytes  # names one connection
    descriptor: int  # of that connection, by which its end is announced
    data: memoryview | None  # None for a message of several frames


class Gate:
    def __init__(self, door: Door, most_bytes: int, ports: int = 1) -> None:
        """Listens on the first free one of so many `ports`, from the door's up."""
        host, key = door.checked()
        self._context = zmq.Context()  # its own, since a context has one authenticator
        self._doorkeeper = Doorkeeper(self._context, key.simulator) if key else None
        self._socket = router = open_socket(self._context, zmq.ROUTER)
        router.hwm, router.handshake_ivl = _QUEUED_MESSAGES, _HANDSHAKE_MILLISECONDS
        router.maxmsgsize, router.backlog = max(2 * most_bytes, _LEAST_READ_BYTES), 1024
        if key:
            router.curve_server, router.curve_secretkey = 1, key.actor.secret
        router.monitor("inproc://events", zmq.EVENT_DISCONNECTED | _FAILURES)
        self._events = self._context.socket(zmq.PAIR)
        self._events.rcvhwm = 100_000  # a full queue would stop ZeroMQ's own thread
        self._events.connect("inproc://events")
        self._poller, self._warning_due = zmq.Poller(), Every(10.0)
        for each in (router, self._events):
            self._poller.register(each, zmq.POLLIN)
        for port in range(door.port, door.port + ports):
            self.address = f"tcp://{host}:{port}"
            try:
                router.bind(self.address)
                return
            except zmq.ZMQError as error:
                cause = zmq.strerror(error.errno or 0)
        self.close()
        raise ConfigError(f"{door.names[1]}: cannot listen on {self.address}: {cause}")

    def receive(self, seconds: float, most: int) -> tuple[list[Arrival], list[int]]:
        """Waits for news. Returns some messages, and the descriptors of connections that ended.

        ZeroMQ takes one message from each connection in turn, so none can crowd the others out.
        """
        if not self._poller.poll(1000 * seconds):  # type: ignore[arg-type]
            return [], []
        arrivals, router = list[Arrival](), self._socket
        with suppress(zmq.Again):
            while len(arrivals) < most:
                peer = router.recv(_NOBLOCK, copy=False)
                frame = router.recv(copy=False)
                data = None if frame.more else frame.buffer
                while frame.more:
                    frame = router.recv(copy=False)
                arrivals.append(Arrival(peer.bytes, int(frame.get(_SOURCE)), data))
        return arrivals, self._ended()

    def send(self, peer: bytes, data: bytes) -> None:
        """Never waits: ZeroMQ drops what a connection that is gone or full cannot take."""
        self._socket.send(peer, _MORE)
        self._socket.send(data)

    def close(self) -> None:
        self._ended()
        self._socket.disable_monitor()
        self._socket.close(_FAREWELL_MILLISECONDS)
        self._events.close(0)
        if self._doorkeeper:
            self._doorkeeper.thread.stop()
        self._context.term()

    def _ended(self) -> list[int]:
        descriptors = []
        while int(self._events.get(zmq.EVENTS)) & zmq.POLLIN:
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_DISCONNECTED:
                descriptors.append(int(event["value"]))
            elif self._warning_due():
                log.warning("refused a connection whose key is missing, wrong or not asked for")
        return descriptors
