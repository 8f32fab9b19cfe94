"""Interrupts a call into an environment that does not return.

A thread watches the calls, and sends the main thread a signal whose handler raises `HungError`.
That ends a sleep, a read or a loop in Python. A hang inside compiled code that ignores signals is
left to the parent process, which kills this one.
"""

import os
import signal
import threading
import time
from typing import Any

_SIGNAL = signal.SIGRTMIN + 7  # one that no library is likely to use
_LOOK_SECONDS = 0.5


class HungError(BaseException):
    """A call took too long. It is a `BaseException`, so that `except Exception` cannot hide it."""


class _Watch:
    def __init__(self) -> None:
        self.call: object = None  # a new object for each call into an environment
        self.limit_seconds = 0.0
        self._overdue: object = None
        self.is_started = False

    def start(self) -> None:
        signal.signal(_SIGNAL, self._interrupt)
        threading.Thread(target=self._look, daemon=True).start()
        self.is_started = True

    def _look(self) -> None:
        seen, seconds = None, 0.0
        while True:
            time.sleep(_LOOK_SECONDS)  # counted, not timed: the whole process may have been paused
            call = self.call
            seconds = seconds + _LOOK_SECONDS if call is seen else 0.0
            seen = call
            if seen is not None and seconds >= self.limit_seconds:
                self._overdue, seconds = seen, 0.0
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def _interrupt(self, *_: Any) -> None:
        if self.call is self._overdue:
            raise HungError(f"no answer in {self.limit_seconds:g} s (restart.hung_seconds)")


_MAIN_THREAD = _Watch()
os.register_at_fork(after_in_child=lambda: setattr(_MAIN_THREAD, "is_started", False))


def watch(limit_seconds: float) -> _Watch:
    """Returns the watch that interrupts calls which take longer than `limit_seconds`.

    Set its `call` to a new object before each call into an environment, and to None afterwards.
    """
    if threading.current_thread() is not threading.main_thread():
        return _Watch()  # only the main thread takes signals
    _MAIN_THREAD.limit_seconds = limit_seconds
    if not _MAIN_THREAD.is_started:
        _MAIN_THREAD.start()
    return _MAIN_THREAD
