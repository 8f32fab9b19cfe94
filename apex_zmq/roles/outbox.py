"""An actor's way to the replay.

PUSH is one-way, and the kernel's buffers hold far more than its high-water mark. So the replay's
receipts, which come back through the store, are what holds an actor back.
"""

import time

from apex_zmq.errors import ConfigError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Flow
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.transport.codec import encode
from apex_zmq.transport.messages import Delivery, Progress
from apex_zmq.transport.notices import LIVE_SECONDS, Receipt, ReplayAddress
from apex_zmq.transport.sockets import MOST_MESSAGE_BYTES, Pusher

_SEND_SECONDS = 0.2
_LOST_SECONDS = 2 * LIVE_SECONDS  # a dead or paused replay's address expires before this


class Outbox:
    def __init__(self, finder: ReplayFinder, run_id: str, index: int, flow: Flow) -> None:
        self.steps_dropped = 0
        self.awaited_version = 0
        self._finder = finder
        self._board = finder.board
        self._run_id = run_id
        self._index = index
        self._most_unreleased = 1 if flow == "lockstep" else 2
        self._replay: ReplayAddress | None = None
        self._pusher: Pusher | None = None
        self._sent = self._released = 0
        self._unreceived: dict[int, int] = {}  # steps, by sequence number
        self._heard_at = time.monotonic()

    def obstacle(self) -> str:
        """What the actor must wait for before it fills another chunk; empty if nothing."""
        if self._has_room:
            return ""
        acknowledged = self._read_receipt()
        if self._has_room:
            return ""
        if acknowledged and not self._unreceived:
            return "the learner to catch up"
        self._find_replay()
        return self._finder.awaited()

    def send(self, chunk: Chunk, progress: Progress) -> str:
        """Returns what to wait for before the next try; empty once the chunk has gone."""
        sequence = self._sent + 1
        delivery = Delivery(run_id=self._run_id, sequence=sequence, chunk=chunk, progress=progress)
        if len(data := encode(delivery)) > MOST_MESSAGE_BYTES:
            raise ConfigError(
                f"a chunk has {len(data):,} bytes, and the replay takes {MOST_MESSAGE_BYTES:,}; "
                "lower actors.envs or actors.chunk_length"
            )
        if self._pusher is None or not self._pusher.send(data, _SEND_SECONDS):
            self._find_replay()
            return self._finder.awaited(self._replay.for_actors if self._replay else "")
        self._sent, self._heard_at = sequence, time.monotonic()
        self._unreceived[sequence] = chunk.steps
        return ""

    def send_last(self, chunk: Chunk, progress: Progress) -> None:
        """One try, and a moment for it to arrive, since closing discards what is queued."""
        if self.send(chunk, progress):
            self.steps_dropped += chunk.steps
        deadline = time.monotonic() + 0.5
        while self._unreceived and not self._board.trouble and time.monotonic() < deadline:
            time.sleep(0.01)
            self._read_receipt()

    def close(self) -> None:
        if self._pusher:
            self._pusher.close()

    @property
    def _has_room(self) -> bool:
        return self._pusher is not None and self._sent - self._released < self._most_unreleased

    def _read_receipt(self) -> bool:
        """Returns whether the replay to which we send has a current one for us."""
        receipt = self._board.read(Receipt, self._index, run_id=self._run_id)
        if receipt is None or self._replay is None or receipt.replay_id != self._replay.replay_id:
            return False
        self._released = max(self._released, min(receipt.released, self._sent))
        self.awaited_version = receipt.version
        for sequence in [s for s in self._unreceived if s <= receipt.received]:
            del self._unreceived[sequence]
            self._heard_at = time.monotonic()
        return True

    def _find_replay(self) -> None:
        """Connects afresh if the replay is a new one, or lives and yet has missed our chunks."""
        replay = self._finder.find(self._run_id)
        if replay is None:
            self._heard_at = time.monotonic()
        elif replay != self._replay or time.monotonic() - self._heard_at > _LOST_SECONDS:
            self.close()
            self._replay, self._pusher = replay, Pusher(replay.for_actors, self._finder.key)
            self.steps_dropped += sum(self._unreceived.values())
            self._unreceived, self._released = {}, self._sent
            self._heard_at = time.monotonic()
