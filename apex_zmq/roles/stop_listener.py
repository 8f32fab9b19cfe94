"""Lets `stop` reach a learner that is still starting, and has no run id yet."""

import threading
from collections.abc import Callable

from apex_zmq.reports.activity import Activity
from apex_zmq.roles.background import Background
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import TICK_SECONDS, Stop


class StopListener:
    """A thread posts the learner's status until it trains, and looks for a stop under its id."""

    def __init__(self, board: Board, activity: Activity) -> None:
        self._board = board
        self._activity = activity
        self._stop_learner: Callable[[str], None] | None = None
        self._closing = threading.Event()
        self._thread = Background(self._listen)

    def hand_over(self, stop_learner: Callable[[str], None]) -> None:
        """From now on the learner posts its own status. A stop, also an earlier one, goes to it."""
        self._stop_learner = stop_learner

    def close(self) -> None:
        self._closing.set()
        if not self._stop_learner:
            self._thread.join()  # for its last status

    def _listen(self) -> None:
        board, stop = self._board, None
        while not self._closing.is_set():
            stop = stop or board.read(Stop, self._activity.id)
            if not self._stop_learner:
                board.post_status(self._activity.status(""))
            elif stop:
                self._stop_learner(stop.reason)
            self._closing.wait(TICK_SECONDS)
        if not self._stop_learner:
            board.post_status(self._activity.status("", left=True))
