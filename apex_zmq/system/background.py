"""Threads whose failures reach the main loop, and which never hold up an exit."""

import threading
from collections.abc import Callable


class Background:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises, in the caller's thread, any exception that the background function has raised."""
        if self._error is not None:
            raise self._error

    def join(self, seconds: float = 1.0) -> None:
        """Waits up to `seconds` for the thread to end, since it may be stuck on the network."""
        self._thread.join(seconds)

    def _run(self) -> None:
        try:
            self._function()
        except Exception as error:
            self._error = error
