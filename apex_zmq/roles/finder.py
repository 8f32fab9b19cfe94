"""How the actors and the learner find the replay."""

from apex_zmq.errors import ConfigError
from apex_zmq.transport.board import Board
from apex_zmq.transport.keys import Key, fingerprint_of
from apex_zmq.transport.notices import ReplayAddress


class ReplayFinder:
    """A key that differs from the replay's is this role's mistake, unless it has fitted before."""

    def __init__(self, board: Board, key: Key | None) -> None:
        self.board = board
        self.key = key
        self.mismatch = ""
        self._has_fitted = False

    def find(self, run_id: str) -> ReplayAddress | None:
        replay, self.mismatch = self.board.read(ReplayAddress, run_id=run_id), ""
        if replay is None:
            return None
        if replay.key_fingerprint == fingerprint_of(self.key):
            self._has_fitted = True
            return replay
        theirs, ours = (
            f"the key {fingerprint}" if fingerprint else "no key"
            for fingerprint in (replay.key_fingerprint, fingerprint_of(self.key))
        )
        self.mismatch = f"the replay has {theirs}, and this role has {ours}"
        if not self._has_fitted:
            raise ConfigError(f"{self.mismatch}; give every role the same --key-file")
        return None

    def awaited(self, address: str = "") -> str:
        """What a role that cannot reach the replay says that it waits for."""
        if self.mismatch:
            return f"a replay with its key ({self.mismatch})"
        return f"the replay at {address}" if address else "the replay"
