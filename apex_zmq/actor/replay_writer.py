"""Sends an actor's chunks of experience to the replay's shards (its processes) in turn.

A ZeroMQ PUSH socket gives no useful backpressure, since the kernel buffers so much. So each shard
acknowledges chunks with receipts in Redis, and an actor waits if too many are outstanding.
"""

import time
from collections import deque

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.errors import ConfigError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import encode
from apex_zmq.transport.keys import Key
from apex_zmq.transport.messages import Delivery, Progress
from apex_zmq.transport.records import LIVE_SECONDS, TICK_SECONDS, Receipt, ReplayAddress
from apex_zmq.transport.sockets import MOST_MESSAGE_BYTES, Pusher

_LOST_SECONDS = 2 * LIVE_SECONDS  # a dead or paused replay's address expires before this


class _ShardConnection:
    """The PUSH socket to one shard, and the chunks that it has yet to acknowledge."""

    def __init__(self, address: ReplayAddress, key: Key | None) -> None:
        self.address = address
        self.pusher = Pusher(address.for_actors, key)
        self.unreleased: list[int] = []
        self.unreceived: dict[int, int] = {}  # steps, by sequence number
        self.heard_at = time.monotonic()

    def record(self, receipt: Receipt) -> None:
        self.unreleased = [sequence for sequence in self.unreleased if sequence > receipt.released]
        for sequence in [s for s in self.unreceived if s <= receipt.received]:
            del self.unreceived[sequence]
            self.heard_at = time.monotonic()


class ReplayWriter:
    def __init__(
        self, finder: ReplayFinder, run_id: str, index: int, chunks_in_flight: int
    ) -> None:
        self.steps_dropped = 0
        self.awaited_version = 0
        self._finder = finder
        self._run_id = run_id
        self._index = index
        self._most_unreleased = chunks_in_flight
        self._connections: deque[_ShardConnection] = deque()  # the next one first
        self._sent = 0
        self._lookup_due, self._search_due = Every(LIVE_SECONDS / 2), Every(TICK_SECONDS / 2)

    def obstacle(self) -> str:
        """Returns what the actor must wait for before its next chunk, or an empty string."""
        if self._lookup_due():
            self._find_shards()
        if self._has_room:
            return ""
        acknowledged = self._read_receipts()
        if self._has_room:
            return ""
        return "the learner to catch up" if acknowledged else self._search()

    def send(self, chunk: Chunk, progress: Progress) -> str:
        """Tries to send a chunk. Returns what to wait for, or an empty string once it has gone."""
        if not (connected := self._connected):
            return self._search()
        connection = connected[0]
        sequence = self._sent + 1
        delivery = Delivery(run_id=self._run_id, sequence=sequence, chunk=chunk, progress=progress)
        if len(data := encode(delivery)) > MOST_MESSAGE_BYTES:
            raise ConfigError(
                f"a chunk has {len(data):,} bytes, and the replay takes {MOST_MESSAGE_BYTES:,}; "
                "lower actors.envs or actors.chunk_length"
            )
        if not connection.pusher.send(data, 0):
            return self._search()
        self._sent = sequence
        connection.heard_at = time.monotonic()
        connection.unreceived[sequence] = chunk.steps
        connection.unreleased.append(sequence)
        self._connections.rotate(-1 - self._connections.index(connection))
        return ""

    def send_last(self, chunk: Chunk, progress: Progress) -> None:
        """Tries once to send a chunk, then briefly awaits its receipt: `close` could drop it."""
        if self.send(chunk, progress):
            self.steps_dropped += chunk.steps
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline and not self._finder.store.trouble:
            if not any(connection.unreceived for connection in self._connections):
                break
            time.sleep(0.01)
            self._read_receipts()

    def close(self) -> None:
        for connection in self._connections:
            connection.pusher.close()

    @property
    def _has_room(self) -> bool:
        """Returns whether another chunk may be sent. A dead shard's chunks do not count."""
        out = [len(connection.unreleased) for connection in self._connected]
        return bool(out) and sum(out) < self._most_unreleased

    @property
    def _connected(self) -> list[_ShardConnection]:
        return [connection for connection in self._connections if connection.pusher.connected]

    def _read_receipts(self) -> bool:
        """Reads the receipts. Returns whether the outstanding chunks all reached living shards."""
        acknowledged = []
        for connection in (each for each in self._connections if each.unreleased):
            topic = f"{connection.address.replay_id}:{self._index}"
            if receipt := self._finder.store.read(Receipt, topic, run_id=self._run_id):
                connection.record(receipt)
                self.awaited_version = max(self.awaited_version, receipt.version)
            acknowledged.append(
                receipt and not connection.unreceived and connection.pusher.connected
            )
        return bool(acknowledged) and all(acknowledged)

    def _search(self) -> str:
        """Looks for shards if that is due, and returns a status text on which ones are awaited."""
        if self._search_due():
            self._find_shards()
        connected = self._connected
        silent = [each for each in self._connections if each.unreceived or each not in connected]
        addresses = [connection.address.for_actors for connection in silent or self._connections]
        return self._finder.awaited(sorted(addresses))

    def _find_shards(self) -> None:
        """Connects to new shards, and drops those that are gone or have missed chunks."""
        found, now = self._finder.find(self._run_id), time.monotonic()
        self._read_receipts()
        if not found:  # it may be the store that is away
            for connection in self._connections:
                connection.heard_at = now
            return
        for connection in [*self._connections]:
            missed = connection.unreceived and now - connection.heard_at > _LOST_SECONDS
            if missed or not found.pop(connection.address.replay_id, None):
                self.steps_dropped += sum(connection.unreceived.values())
                self._connections.remove(connection)
                connection.pusher.close()
        new = [_ShardConnection(address, self._finder.key) for address in found.values()]
        self._connections.extend(new)
        if new:
            self._connections.rotate(self._index)  # so that the actors begin at different shards
