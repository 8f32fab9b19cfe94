"""The connection between an actor and one of its workers, and what travels over it.

A worker wakes with cold caches at each step. NumPy's way to pickle a value and the framing of
`multiprocessing` would then cost as much as a cheap environment does.
"""

import pickle
import socket
from typing import Any

import numpy as np

BROKEN = (EOFError, OSError, pickle.UnpicklingError)  # the last is for half of a message


class Channel:
    """The two sides take turns, so a reader's buffer never holds the start of a later message."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.setblocking(True)  # whatever default timeout an environment's module has set
        self._reader = open(connected.fileno(), "rb", closefd=False)  # noqa: SIM115

    def send(self, message: Any) -> None:
        self.socket.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        return pickle.load(self._reader)

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


def to_plain(value: Any) -> Any:
    """Replaces each array and scalar in a nest by its bytes, its type and any shape."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return bytearray(value.tobytes()), value.dtype.str, value.shape
    if isinstance(value, np.generic):
        return bytearray(value.tobytes()), value.dtype.str, None
    return _map_parts(to_plain, value)


def from_plain(value: Any) -> Any:
    if type(value) is tuple and value and type(value[0]) is bytearray:
        data, dtype, shape = value
        return np.frombuffer(data, dtype)[0] if shape is None else np.ndarray(shape, dtype, data)
    return _map_parts(from_plain, value)


def _map_parts(function: Any, nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: function(part) for key, part in nest.items()}
    return type(nest)(map(function, nest)) if isinstance(nest, tuple | list) else nest
