"""Restarts a child process when it crashes or hangs, for as long as it makes progress."""

import logging
import signal
import time
from collections.abc import Callable

from apex_zmq.config.operations import RestartSettings
from apex_zmq.errors import describe_exit
from apex_zmq.processes.process_group import Files, Process, ProcessGroup
from apex_zmq.system import watchdog

log = logging.getLogger(__name__)

SAVE_SECONDS = 600.0  # the longest that saving a checkpoint or a snapshot may take

_IMPORT_SECONDS = 120.0  # a child gets at least this long for its first heartbeat
_HANG_MARGIN_SECONDS = 5.0  # lets an actor deal with a hung environment by itself first
_LONGEST_PAUSE_SECONDS = 30.0

Start = Callable[[Files], Process]  # starts the child, which must inherit its heartbeat's file


class SupervisedProcess:
    """A child that is started again after it crashes or hangs.

    It is given up when it reports an error, or after `restart.tries` failures without progress.
    """

    def __init__(
        self, name: str, start: Start, process_group: ProcessGroup, *, may_leave: bool = False
    ) -> None:
        """Starts the child. Even an exit with status 0 restarts it, unless `may_leave` is set."""
        self.name = name
        self.status: int | None = None  # the exit status, once it will not be started again
        self.fate = ""  # how it last ended, in words
        self.failures = 0  # since it last made progress
        self._start = start
        self._may_leave = may_leave
        self._watchdog_file = process_group.memory_file(bytes(watchdog.Heartbeat()))
        self.watchdog = watchdog.Heartbeat.in_file(self._watchdog_file)
        self._launch()

    def _launch(self) -> None:
        self.watchdog.clear()
        self._restart_at: float | None = None
        self._beats, self._silent_seconds, self._hung = 0, 0.0, False
        self.process = self._start({watchdog.VARIABLE: self._watchdog_file})
        self._tended_at = time.monotonic()

    @property
    def message(self) -> str:
        """Returns the error that the child reported, if it failed deliberately."""
        return self.watchdog.failure.decode(errors="replace")

    def supervise(self, settings: RestartSettings) -> None:
        """Restarts the child if it has crashed or hung. Call it several times a second."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self._launch()
        elif (status := self.process.poll()) is None:
            self.kill_if_hung(settings)
        elif self.status is None:
            self._handle_exit(status, settings)

    def kill_if_hung(self, settings: RestartSettings) -> None:
        seconds = settings.hung_seconds + _HANG_MARGIN_SECONDS
        self.kill_if_silent(seconds if self.watchdog.beats else max(seconds, _IMPORT_SECONDS))

    def kill_if_silent(self, seconds: float) -> None:
        """Kills a child with no heartbeat for `seconds`, after it has printed where it is stuck.

        Call it several times a second.
        """
        # A long gap means that this process was paused too, as the whole host may have been.
        self._silent_seconds += min(time.monotonic() - self._tended_at, 1.0)
        self._tended_at = time.monotonic()
        if self._hung:
            if self._silent_seconds > 0.5:
                self.process.send_signal(signal.SIGKILL)
        elif self.watchdog.beats != self._beats:
            self._beats, self._silent_seconds = self.watchdog.beats, 0.0
        elif self._silent_seconds > max(seconds, SAVE_SECONDS if self.watchdog.saves else 0):
            self.process.send_signal(watchdog.TRACEBACK_SIGNAL)
            self._hung, self._silent_seconds = True, 0.0

    def _handle_exit(self, status: int, settings: RestartSettings) -> None:
        if self.watchdog.failure_status:
            self.status = self.watchdog.failure_status
            self.fate = describe_exit(self.watchdog.failure_status)
            return
        hung = f"hung for {settings.hung_seconds:g} s (restart.hung_seconds)"
        self.fate = hung if self._hung else describe_exit(status)
        self.failures = 0 if self.watchdog.progress else self.failures + 1
        if status == 0 and self._may_leave:
            self.status = 0
        elif self.failures >= settings.tries:
            self.status = 1
            self.fate += f", and made no progress in its last {self.failures} tries"
        else:
            pause = min(0.5 * 2 ** min(max(self.failures - 1, 0), 10), _LONGEST_PAUSE_SECONDS)
            self._restart_at = time.monotonic() + pause
            log.warning("%s %s; starting it again in %g s", self.name, self.fate, pause)
