"""Interrupts a call into an environment that does not return.

A thread watches the calls, and sends the main thread a signal whose handler raises `HungError`.
That ends a sleep, a read or a loop in Python. A hang inside compiled code that ignores signals is
left to the parent process, which kills this one.
"""

import signal
import threading
import time
from typing import Any

_SIGNAL = signal.SIGRTMIN + 7  # one that no library is likely to use
_LOOK_SECONDS = 0.5


class HungError(BaseException):
    """It is no `Exception`, so that an environment's own retry loop does not swallow it."""


class _Watch:
    def __init__(self) -> None:
        self.call: object = None  # a new object for each call into an environment
        self.limit_seconds = 0.0
        self._overdue: object = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            signal.signal(_SIGNAL, self._interrupt)
            self._thread = threading.Thread(target=self._look, daemon=True)
            self._thread.start()

    def _look(self) -> None:
        seen, seconds = None, 0.0
        while True:
            time.sleep(_LOOK_SECONDS)  # counted, not timed: the whole process may have been paused
            seen, seconds = self.call, seconds + _LOOK_SECONDS if self.call is seen else 0.0
            if seen is not None and seconds >= self.limit_seconds:
                self._overdue, seconds = seen, 0.0
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def _interrupt(self, *_: Any) -> None:
        if self.call is self._overdue:
            raise HungError(f"no answer in {self.limit_seconds:g} s (restart.hung_seconds)")


_MAIN_THREAD = _Watch()


def watch(limit_seconds: float) -> _Watch:
    """Set the result's `call` to a new object before each call, and to None after it."""
    if threading.current_thread() is not threading.main_thread():
        return _Watch()  # only the main thread takes signals
    _MAIN_THREAD.limit_seconds = limit_seconds
    _MAIN_THREAD.start()
    return _MAIN_THREAD
