"""A run has one learner, or one team of them. It holds a lease that it keeps renewing."""

import time
from collections.abc import Callable

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.reports.activity import Activity
from apex_zmq.roles.background import Background
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import LIVE_SECONDS, Stop

_ROLE = "learner"


class Lease:
    def __init__(self, board: Board) -> None:
        self.activity = Activity(_ROLE)
        self._board = board
        self._held = False

    def acquire(self, give_up: Callable[[], bool]) -> bool:
        """Waits out a dead holder's lease, and refuses to join a living one."""
        board, deadline = self._board, time.monotonic() + LIVE_SECONDS + 1
        while not give_up():
            board.read(Stop)  # finds out whether the store is away
            # One that has only just come back may have lost a living holder's lease.
            claimed = None if board.trouble else board.claim(_ROLE, self.activity.id)
            if claimed:
                self._held = True
                return True
            if claimed is None:
                deadline = time.monotonic() + LIVE_SECONDS + 1
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"run {board.run!r} already has a learner; stop that one, or give "
                    "this run another name with --run"
                )
            self.activity.wait(board.trouble or "the last learner's lease to run out")
            time.sleep(0.1)
        return False

    def renew(self) -> None:
        if self._board.claim(_ROLE, self.activity.id) is False:
            raise RunError(f"another learner took over run {self._board.run!r}")

    def close(self) -> None:
        """Lets the next holder start at once."""
        if self._held:
            self._held = False
            Background(lambda: self._board.release(_ROLE, self.activity.id)).join()
