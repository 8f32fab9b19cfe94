"""One environment's connection."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from apex_zmq_client import arrays

log = logging.getLogger("apex_zmq_client")

_PROTOCOL = 1
_NOBLOCK = int(zmq.NOBLOCK)
_KEY_FORMAT = "apex-zmq-client-key-1"
_ARRAY_KEYS = ("action_mask", "executed_action")
_SURELY_READ_BYTES = 8 << 20
_RESEND_SECONDS = 1.0  # a restarted actor has lost the request
_KEY_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_MOST_HANDSHAKES = 3  # that are broken off in a row; one may be an actor that died just then


class RunEnded(Exception):
    """The run is over, so no more actions will come."""


class Refused(ValueError):
    """The actor has refused the call or the key, and says why. The episode is lost."""


class Client:
    """Gets one environment's actions. A call raises TimeoutError after `timeout_seconds`.

    After a time-out or an actor's restart, go on with `step` or begin again with `reset`.
    """

    def __init__(
        self,
        address: str,
        key_file: str | os.PathLike[str] | None = None,
        timeout_seconds: float = 60.0,
    ) -> None:
        self._address, self._timeout_seconds = address, timeout_seconds
        self._keys = _read_keys(Path(key_file).expanduser()) if key_file else None
        self._context = zmq.Context()  # its own, since a shared one does not survive a fork
        self._packer = arrays.packer()
        self._number = self._broken_handshakes = self._wait_milliseconds = 0
        self._ticket: int | None = None  # of the answer whose action is being carried out
        self._is_playing = self._has_ended = False
        self._socket = socket = self._context.socket(zmq.DEALER)
        socket.linger, socket.sndhwm, socket.reconnect_ivl = 0, 2, 100
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 4, 2
        socket.connect_timeout, socket.tcp_maxrt = 2_000, 8_000
        if self._keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self._keys
        handshakes = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_SUCCEEDED
        self._events = socket.get_monitor_socket(_KEY_EVENTS | handshakes)
        try:
            socket.connect(address)
        except zmq.ZMQError:
            self.close()
            raise ValueError(f"{address} is no address such as tcp://127.0.0.1:5600") from None

    def reset(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Begins an episode, and returns its first action."""
        self._is_playing = True
        return self._call({"type": "reset", "observation": observation}, info)

    def step(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Says what the last action led to. Returns the next action, or None at an end."""
        if not (self._is_playing or self._has_ended):
            raise Refused("no episode is under way; call reset first")
        self._is_playing = not (terminated or truncated)
        fields = {"type": "step", "observation": observation, "reward": reward}
        if not self._is_playing:
            fields.update(terminated=bool(terminated), truncated=bool(truncated))
        return self._call(fields, info)

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._context.destroy(linger=0)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, fields: dict[str, Any], info: Mapping[str, Any] | None) -> Any:
        self._number += 1
        fields.update(protocol=_PROTOCOL, id=self._number, ticket=self._ticket, arrays=True)
        if info:
            fields["info"] = _useful(info)
        self._ticket = None
        request = self._packer.pack(fields)
        deadline = time.monotonic() + self._timeout_seconds
        while not self._has_ended and (now := time.monotonic()) < deadline:
            try:  # noqa: SIM105 (`suppress` is slow enough to show with a hundred clients)
                self._socket.send(request, _NOBLOCK)
            except zmq.Again:  # nobody is reading
                pass
            if answer := self._await_answer(min(now + _RESEND_SECONDS, deadline)):
                if "error" in answer:
                    raise Refused(f"{self._address} says: {answer['error']}")
                if "notice" in answer:
                    log.warning("%s", answer["notice"])
                self._ticket = answer["ticket"]
                return answer["action"]
            self._expect_the_key_to_fit()
        if self._has_ended:
            raise RunEnded(f"the run at {self._address} has ended")
        silence = f"no answer from {self._address} in {self._timeout_seconds:g} s"
        if len(request) > _SURELY_READ_BYTES:
            silence += f"; do the {len(request):,} bytes of the observation fit its space?"
        raise TimeoutError(silence)

    def _await_answer(self, deadline: float) -> dict[str, Any] | None:
        """Returns the answer to the latest request, and drops those to earlier ones."""
        while (seconds := deadline - time.monotonic()) > 0:
            if (milliseconds := math.ceil(1000 * seconds)) != self._wait_milliseconds:
                self._socket.rcvtimeo = self._wait_milliseconds = milliseconds
            try:
                answer = arrays.unpack(self._socket.recv())
            except zmq.Again:
                break
            if "ended" in answer:
                self._has_ended = True
                break
            if answer["id"] in (self._number, None):  # None refuses what could not be read
                return answer
        return None

    def _expect_the_key_to_fit(self) -> None:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)["event"]
            self._broken_handshakes += _MOST_HANDSHAKES if event & _KEY_EVENTS else 1
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._broken_handshakes = 0
        if self._broken_handshakes >= _MOST_HANDSHAKES:
            fault = "has another key, or none" if self._keys else "needs a key"
            raise Refused(f"{self._address} {fault}")


def _useful(info: Mapping[Any, Any] | None) -> dict[str, Any]:
    """Leaves out what no actor reads, such as a picture, which could make the message too large."""
    kept = {}
    for key, value in (info or {}).items():
        if key in _ARRAY_KEYS or (isinstance(key, str) and arrays.is_number(value)):
            kept[key] = value
        elif isinstance(key, str) and isinstance(value, Mapping):
            kept[key] = _useful(value)
    return kept


def _read_keys(path: Path) -> list[bytes]:
    """Returns the actor's public key, and the clients' public and secret ones."""
    name, *keys = path.read_text("utf-8-sig", "replace").split() or [""]
    if name != _KEY_FORMAT or [len(key) for key in keys] != [40] * 3:
        raise ValueError(f"{path} is not what `apex-zmq keygen --for-clients` writes for clients")
    return [key.encode() for key in keys]
