"""A run has one learner and one replay. Each holds a lease that it keeps renewing."""

import time
from collections.abc import Callable

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.reports.activity import Activity
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import LIVE_SECONDS


class Lease:
    def __init__(self, board: Board, role: str, activity: Activity) -> None:
        self._board = board
        self._role = role
        self._activity = activity

    def acquire(self, give_up: Callable[[], bool]) -> bool:
        """Waits out a dead holder's lease, and refuses to join a living one."""
        deadline = time.monotonic() + LIVE_SECONDS + 1
        while not give_up():
            claimed = self._board.claim(self._role, self._activity.id)
            if claimed:
                return True
            if claimed is None:
                deadline = time.monotonic() + LIVE_SECONDS + 1
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"run {self._board.run!r} already has a {self._role}; stop that one, or give "
                    "this run another name with --run"
                )
            self._activity.wait(self._board.trouble or f"the last {self._role}'s lease to run out")
            time.sleep(0.1)
        return False

    def renew(self) -> None:
        if self._board.claim(self._role, self._activity.id) is False:
            raise RunError(f"another {self._role} took over run {self._board.run!r}")

    def release(self) -> None:
        self._board.release(self._role, self._activity.id)
