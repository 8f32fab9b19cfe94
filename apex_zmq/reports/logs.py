"""Where log lines go."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PACKAGE = logging.getLogger("apex_zmq")


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since the progress bar swaps it."""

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


@contextmanager
def log_file(path: Path) -> Iterator[None]:
    """Copies the log to a file, with the error that ends the body."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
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
