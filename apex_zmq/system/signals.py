"""Turns Ctrl-C, SIGTERM and SIGHUP into a flag, so that a process can stop at a safe point."""

import logging
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Self

from apex_zmq.system import watchdog

log = logging.getLogger(__name__)

# A process that has neither ended nor been saving for this long after a signal is stuck.
PATIENCE_SECONDS = 4.0


class Interrupt:
    """A context manager in which Ctrl-C, SIGTERM and SIGHUP only set `requested`.

    A second Ctrl-C raises KeyboardInterrupt, but only once the process is stuck.
    """

    def __init__(self, *, exit_when_stuck: bool = False) -> None:
        """Sets up the flags. With `exit_when_stuck`, one signal ends a stuck process, unsaved."""
        self.requested = False
        self.by_keyboard = False
        self.insisted = False  # Ctrl-C came when an end was requested already
        self._exit_when_stuck = exit_when_stuck
        self._termination: int | None = None  # SIGTERM or SIGHUP, if one came
        self._previous: dict[int, Any] = {}
        self._must_raise = False
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        if not self._exit_when_stuck:  # those roles may yet be stuck in the interpreter's exit
            self._closing.set()
            if self._watcher.is_alive():
                self._watcher.join()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def resend_termination(self) -> None:
        """Re-raises any SIGTERM or SIGHUP for its earlier handler. Call it after the `with`."""
        if number := self._termination:
            signal.raise_signal(number)
            if signal.getsignal(number) == signal.SIG_DFL:  # a container's process 1 survives it
                sys.exit(128 + number)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if number != signal.SIGINT:
            self._termination = number
        elif self._must_raise:
            self._must_raise = self.insisted = False
            raise KeyboardInterrupt
        else:
            self.by_keyboard, self.insisted = True, self.requested
        if not self.requested:
            self.requested = True
            self._watcher.start()

    def _watch(self) -> None:
        """Logs the stop and ends a stuck process. It is a thread, since handlers cannot log."""
        if not self._exit_when_stuck:
            log.info("stopping, once the last checkpoint is saved")
        busy_at, has_answered = time.monotonic(), self._exit_when_stuck
        while not self._closing.wait(0.05):
            if self.insisted and not has_answered:
                has_answered = True
                log.warning("the checkpoint is saved first; Ctrl-\\ ends the run at once, unsaved")
            if watchdog.is_saving():
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > PATIENCE_SECONDS:
                if self._exit_when_stuck:
                    os._exit(0)
                if self.insisted:
                    self._must_raise, busy_at = True, time.monotonic()
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
