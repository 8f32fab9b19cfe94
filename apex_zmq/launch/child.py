"""A child that is started again when it crashes or hangs, until that is plainly of no use."""

import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

from apex_zmq import pulse
from apex_zmq.config.schema import RestartSettings
from apex_zmq.errors import describe_exit
from apex_zmq.launch.family import Process

log = logging.getLogger(__name__)

_SOUND_SECONDS = 20.0  # of work, after which a child's earlier failures are forgotten
_IMPORT_SECONDS = 120.0  # that it may take, at least, before its first pulse
_LONGEST_PAUSE_SECONDS = 30.0

Start = Callable[[dict[str, str]], Process]  # given more variables for its environment


class Child:
    def __init__(self, name: str, start: Start, pulse_file: Path | None) -> None:
        """Without `pulse_file` it is never taken to be hung."""
        self.name = name
        self.status: int | None = None  # once it will not be started again
        self.fate = ""  # how it last ended, in words
        self._start = start
        self._pulse_file = pulse_file
        self._failures = 0
        self._is_first = True
        self._restart_at: float | None = None
        self.start()

    def start(self) -> None:
        self.status = self._restart_at = None
        self._pulse, self._worked_seconds, self._silent_seconds = self._read_pulse(), 0.0, 0.0
        self._hung = False
        self.process = self._start({pulse.VARIABLE: str(self._pulse_file or "")})
        self._tended_at = time.monotonic()

    def tend(self, settings: RestartSettings) -> None:
        """Call it several times a second."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self.start()
        elif (status := self.process.poll()) is None:
            self._feel_pulse(settings.hung_seconds)
        elif self.status is None:
            self._mourn(status, settings)

    def _feel_pulse(self, hung_seconds: float) -> None:
        # A long gap means that this process was paused too, as the whole host may have been.
        seconds, self._tended_at = min(time.monotonic() - self._tended_at, 1.0), time.monotonic()
        self._silent_seconds += seconds
        if self._hung:
            if self._silent_seconds > 0.5:
                self.process.send_signal(signal.SIGKILL)
        elif (latest := self._read_pulse()) != self._pulse or not self._pulse_file:
            self._worked_seconds += min(self._silent_seconds, 2 * pulse.SECONDS)
            self._pulse, self._silent_seconds = latest, 0.0
        elif self._silent_seconds > max(hung_seconds, _IMPORT_SECONDS * (not self._worked_seconds)):
            self.process.send_signal(pulse.TRACEBACK_SIGNAL)
            self._hung, self._silent_seconds = True, 0.0

    def _mourn(self, status: int, settings: RestartSettings) -> None:
        if self._hung:
            self.fate = f"hung for {settings.hung_seconds:g} s (restart.hung_seconds)"
        else:
            self.fate = describe_exit(status)
        self._failures = 1 + self._failures * (self._worked_seconds < _SOUND_SECONDS)
        # 2 is a wrong call or config. After a first start that passed, the cause may pass too.
        is_wrong, self._is_first = status == 2 and self._is_first, False
        if status == 0 or is_wrong:
            self.status = status
        elif self._failures >= settings.tries:
            self.status = status
            self.fate += f", and failed each of its last {self._failures} tries"
        else:
            pause = min(0.25 * 2 ** min(self._failures, 10), _LONGEST_PAUSE_SECONDS)
            self._restart_at = time.monotonic() + pause
            log.warning("%s %s; starting it again in %g s", self.name, self.fate, pause)

    def _read_pulse(self) -> int:
        path = self._pulse_file
        return path.stat().st_mtime_ns if path and path.exists() else 0
