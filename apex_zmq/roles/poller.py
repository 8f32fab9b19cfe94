"""Keeps an actor's parameters and seat fresh, so that stepping never waits for the network."""

import threading

from apex_zmq.roles.background import Background
from apex_zmq.roles.shelf import Shelf
from apex_zmq.timers import Every
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import Beat, Parameters, Seat, Ticket


class Poller:
    def __init__(
        self, board: Board, run_id: str, role_id: str, poll_seconds: float, shelf: str | None
    ) -> None:
        self.parameters: Parameters | None = None
        self.seat: Seat | None = None
        self.run_env_steps = 0
        self._board = board
        self._run_id = run_id
        self._role_id = role_id
        self._poll_seconds = poll_seconds
        self._shelf = Shelf(board, run_id, shelf)
        self._closing = threading.Event()
        self._fetching = threading.Lock()
        self.thread = Background(self._poll)

    def close(self) -> None:
        self._closing.set()

    def has_version(self, version: int) -> bool:
        """Looks in the store at once if the parameters at hand are older."""
        if self._version < version:
            self._fetch(fresh_seconds=0)
        return self._version >= version

    @property
    def _version(self) -> int:
        return self.parameters.version if self.parameters else -1

    def _fetch(self, fresh_seconds: float) -> None:
        if not self._fetching.acquire(blocking=False):
            return
        try:
            if beat := self._board.read(Beat, run_id=self._run_id):
                self.run_env_steps = beat.env_steps
                if self._version < beat.version:
                    fetched = self._shelf.fetch(self._version, beat.version, fresh_seconds)
                    self.parameters = fetched or self.parameters
        finally:
            self._fetching.release()

    def _poll(self) -> None:
        ticket_due = Every(1.0)
        while not self._closing.is_set():
            self._fetch(self._poll_seconds)
            if (self.seat is None or ticket_due()) and (
                ticket := self._board.read(Ticket, self._role_id, run_id=self._run_id)
            ):
                self.seat = ticket.seat
            starting = self.seat is None or self.parameters is None
            self._closing.wait(0.05 if starting else self._poll_seconds)
