"""The watchdog: a process shows its supervising parent that it is alive, through shared memory.

Without a supervisor the same calls write to private memory, which nothing else reads.
"""

import ctypes
import faulthandler
import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "APEX_WATCHDOG"
TRACEBACK_SIGNAL = signal.SIGUSR1

_MESSAGE_BYTES = 4000


class Heartbeat(ctypes.Structure):
    _fields_ = [
        ("beats", ctypes.c_uint64),  # turns of the main loop
        ("progress", ctypes.c_uint64),  # pieces of useful work
        ("saves", ctypes.c_int),  # the saves that are under way
        ("failure_status", ctypes.c_int),  # 1 or 2 once the role has failed deliberately
        ("failure", ctypes.c_char * _MESSAGE_BYTES),  # that failure's message
    ]

    @classmethod
    def in_file(cls, descriptor: int) -> "Heartbeat":
        return cls.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(cls)))

    def clear(self) -> None:
        ctypes.memset(ctypes.byref(self), 0, ctypes.sizeof(self))


_own = Heartbeat()


def adopt() -> None:
    """Reports from now on through the file that a supervisor has named in `VARIABLE`, if any.

    A crash or a hang then also prints its traceback.
    """
    global _own
    if path := os.environ.pop(VARIABLE, None):
        with open(path, "r+b") as file:
            _own = Heartbeat.in_file(file.fileno())
        faulthandler.enable(all_threads=False)
        faulthandler.register(TRACEBACK_SIGNAL, all_threads=False)


def beat() -> None:
    """Reports that the main loop still turns, whether it works or waits."""
    _own.beats += 1


def progress() -> None:
    """Reports useful work: data sent, an update made, a request served, an evaluation done."""
    _own.progress += 1


@contextmanager
def saving() -> Iterator[None]:
    """While the body saves a checkpoint or the replay, the process is not taken to be stuck."""
    _own.saves += 1
    try:
        yield
    finally:
        beat()
        _own.saves -= 1


def is_saving() -> bool:
    return bool(_own.saves)


def fail(status: int, message: str) -> None:
    """Tells the supervisor, through memory, of a failure that a restart would not mend."""
    text, half = message.encode(errors="replace"), _MESSAGE_BYTES // 2 - 5
    _own.failure = text if len(text) < _MESSAGE_BYTES else text[:half] + b"\n...\n" + text[-half:]
    _own.failure_status = status
