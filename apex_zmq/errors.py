"""The errors that users see. Their messages say what was wrong, where, and what to do."""

import signal
import sysconfig
import traceback
from pathlib import Path


class ConfigError(ValueError):
    """A wrong call or config, found before any work is done. Commands exit with status 2."""


class RunError(RuntimeError):
    """A run could not go on. Commands exit with status 1."""


class DivergedError(RunError):
    """The loss or the weights are no longer finite."""


class MalformedError(RunError):
    """An environment returned something that its spaces or Gymnasium's interface rule out."""


def describe_error(error: BaseException) -> str:
    """Describes an error in one line, with the last file and line of user code that it passed."""
    others = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(others)
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
