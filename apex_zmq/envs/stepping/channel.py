"""The connection between an actor and a worker process that steps environments for it.

A worker wakes with cold CPU caches at each step. NumPy's own pickling and the framing of
`multiprocessing` would then cost as much as a cheap environment's step, so neither is used.
"""

import pickle
import socket
from typing import Any

import numpy as np

from apex_zmq.nests import map_leaves

BROKEN = (EOFError, OSError, pickle.UnpicklingError)  # what a read raises once the peer has died
_NUMPY_TYPES = (np.ndarray, np.generic)


class Channel:
    """Sends and receives pickled messages over a socket.

    The two sides take turns, so the reader's buffer never holds the start of a later message.
    """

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


def to_plain(nest: Any) -> Any:
    """Replaces each NumPy array and scalar in nested containers by its (bytes, dtype, shape)."""
    return map_leaves(_pack, nest, _NUMPY_TYPES)


def from_plain(nest: Any) -> Any:
    """Undoes `to_plain`."""
    return map_leaves(_unpack, nest, tuple)


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return bytearray(value.tobytes()), value.dtype.str, None
    is_numeric = value.dtype.kind in "biuf"
    return (bytearray(value.tobytes()), value.dtype.str, value.shape) if is_numeric else value


def _unpack(value: tuple[Any, ...]) -> Any:
    if not value or type(value[0]) is not bytearray:  # a tuple of the nest's own
        return tuple(map(from_plain, value))
    data, dtype, shape = value
    return np.frombuffer(data, dtype)[0] if shape is None else np.ndarray(shape, dtype, data)
