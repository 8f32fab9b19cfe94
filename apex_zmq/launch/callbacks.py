"""Calls the user's callback with each line of a run's metrics."""

import json
from collections.abc import Callable
from typing import Any

from apex_zmq.storage.run_dir import RunDirectory

Callback = Callable[[dict[str, Any]], object]


class MetricsCallback:
    """Follows the metrics file, so it works alike in processes and in a serial run."""

    def __init__(self, callback: Callback | None, run_dir: RunDirectory) -> None:
        self._callback = callback
        self._run_dir = run_dir
        self._read_bytes = len(self._whole_lines(0)) if callback else 0  # of earlier starts
        self._error: Exception | None = None
        self._has_ended = False

    def poll(self) -> None:
        """Delivers the new lines. A true result or an exception asks the learner to stop."""
        if self._callback is None or self._error:
            return
        for line in self._whole_lines(self._read_bytes).splitlines(keepends=True):
            self._read_bytes += len(line)
            try:
                should_stop = bool(self._callback(json.loads(line)))
            except Exception as error:
                self._error = error
                self._stop("stopped")
                return
            if should_stop:
                self._stop("callback")

    def finish(self) -> None:
        """Delivers the last lines once the run is saved, and raises what the callback raised."""
        self._has_ended = True
        self.poll()
        if self._error:
            raise self._error

    def _stop(self, reason: str) -> None:
        if not self._has_ended:
            self._run_dir.request_stop(reason)
        self._has_ended = True

    def _whole_lines(self, start: int) -> bytes:
        if not self._run_dir.metrics.exists():
            return b""
        with self._run_dir.metrics.open("rb") as file:
            file.seek(start)
            data = file.read()
        return data[: data.rfind(b"\n") + 1]
