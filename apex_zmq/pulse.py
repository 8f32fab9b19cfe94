"""A child's sign to its parent that its main loop still turns: it touches a file."""

import contextlib
import faulthandler
import os
import signal
import time
from pathlib import Path

VARIABLE = "APEX_PULSE"
SECONDS = 0.25
TRACEBACK_SIGNAL = signal.SIGUSR1

_path: Path | None = None
_due = 0.0


def adopt() -> None:
    """Takes the file that a parent named. A crash or a hang will then show where it was."""
    global _path
    if name := os.environ.pop(VARIABLE, None):
        _path = Path(name)
        faulthandler.enable(all_threads=False)
        faulthandler.register(TRACEBACK_SIGNAL, all_threads=False)


def beat() -> None:
    global _due
    if _path and (now := time.monotonic()) >= _due:
        _due = now + SECONDS
        with contextlib.suppress(OSError):
            _path.touch()


def progress() -> None:
    """Reports useful work: a chunk sent, an update made, a request served, an evaluation done."""
    beat()
