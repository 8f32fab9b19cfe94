"""Sends log lines to standard error and to the run's log files."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

_PACKAGE = logging.getLogger("apex_zmq")


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a full disk, or a terminal that has gone
            print(self.format(record), file=sys.stderr, flush=True)


def log_to_stderr(command: str) -> None:
    handler = _StandardError()
    name = f"{command}[{os.getpid()}]"
    handler.setFormatter(logging.Formatter(f"%(asctime)s {name}: %(message)s", "%H:%M:%S"))
    _PACKAGE.handlers = [handler]
    _PACKAGE.setLevel(logging.INFO)
    _PACKAGE.propagate = False
    logging.raiseExceptions = False  # no traceback for each line that a full disk refuses


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A line that a full disk refuses is dropped without a traceback."""


class _Forwarder(logging.Handler):
    """Passes to the user's handlers only the records that the user's log levels let through."""

    def __init__(self) -> None:
        super().__init__()
        self.original = logging.Logger(_PACKAGE.name, _PACKAGE.level)
        self.original.parent, self.original.propagate = _PACKAGE.parent, _PACKAGE.propagate
        self.original.handlers = _PACKAGE.handlers

    def emit(self, record: logging.LogRecord) -> None:
        source = logging.getLogger(record.name)
        while source is not _PACKAGE and not source.level and source.parent:
            source = source.parent
        if source is not _PACKAGE or record.levelno >= self.original.getEffectiveLevel():
            self.original.callHandlers(record)


@contextmanager
def log_file(path: Path) -> Iterator[None]:
    """Copies the log to a file from INFO up, with any exception that ends the `with` block."""
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    with nullcontext() if _PACKAGE.isEnabledFor(logging.INFO) else _info_enabled():
        _PACKAGE.addHandler(handler)
        try:
            yield
        except Exception:
            handler.handle(logging.makeLogRecord({"msg": "failed", "exc_info": sys.exc_info()}))
            raise
        finally:
            _PACKAGE.removeHandler(handler)
            with suppress(OSError):
                handler.close()


@contextmanager
def _info_enabled() -> Iterator[None]:
    """Logs at INFO within the `with` block, while existing handlers keep their old level."""
    forwarder = _Forwarder()
    original = forwarder.original
    _PACKAGE.handlers, _PACKAGE.propagate = [forwarder], False
    _PACKAGE.setLevel(logging.INFO)
    try:
        yield
    finally:
        _PACKAGE.removeHandler(forwarder)
        _PACKAGE.handlers = [*original.handlers, *_PACKAGE.handlers]
        _PACKAGE.propagate = original.propagate
        _PACKAGE.setLevel(original.level)
