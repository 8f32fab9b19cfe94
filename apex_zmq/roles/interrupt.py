"""Ctrl-C, SIGTERM and SIGHUP as a flag, so that a role ends between two steps of its work."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Interrupt:
    """A second Ctrl-C ends the process at once."""

    def __init__(self, *, grace_seconds: float | None = None) -> None:
        """With `grace_seconds`, a process that is stuck for that long after a signal just exits."""
        self.requested = False
        self.by_keyboard = False
        self._saving = threading.Lock()
        self._grace_seconds = grace_seconds
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """The grace does not run out while the body lasts."""
        with self._saving:
            yield

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.requested and self._grace_seconds is not None:
            threading.Thread(
                target=self._exit_late, args=[self._grace_seconds], daemon=True
            ).start()
        self.by_keyboard |= number == signal.SIGINT
        self.requested = True

    def _exit_late(self, seconds: float) -> None:
        time.sleep(seconds)
        with self._saving:
            os._exit(0)
