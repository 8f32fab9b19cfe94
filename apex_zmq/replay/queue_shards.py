"""The queues between on-policy actors and the learner, and when each makes its actors wait."""

import time
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.replay.queue import QueueTable
from apex_zmq.transport.messages import Request

_LEAST_PATIENCE_SECONDS = 1.0


class QueueShard(ReplayShard):
    """IMPALA's queue. Actors wait only while it is full and the learner has a batch to take."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        super().__init__(config, layout, lineage)
        self._table = QueueTable(layout)
        self._batch_size = config.learner.batch_size
        self._batches = 1  # that the learner last asked for

    def may_go(self, actors: set[int]) -> set[int]:
        table = self._table
        is_full = table.size >= self._capacity and len(table) >= self._batches * self._batch_size
        return set() if is_full else actors

    def _insert(self, chunk: Chunk, actor: int) -> int:
        return self._table.insert(chunk, actor)

    def _serve(self, request: Request) -> Sample | None:
        self._batches = request.batches
        self._table.drop_older_than(request.oldest_version)
        return self._take(request)

    def _take(self, request: Request) -> Sample | None:
        count, least = min(request.count, len(self._table)), max(1, request.least)
        if request.batches > 1 and count < request.count:  # only whole batches
            count -= (count - least) % self._batch_size
        return self._table.sample(count) if count >= least else None

    def _table_counts(self) -> dict[str, Any]:
        table = self._table
        return {
            "size": table.size,
            "steps_served": table.steps_served,
            "steps_stale": table.steps_stale,
            "items_stale": table.items_stale,
        }


class LockstepShard(QueueShard):
    """A3C's queue. Each actor waits for the weights to which its gradient has been applied."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        super().__init__(config, layout, lineage)
        self._capacity = 0

    def may_go(self, actors: set[int]) -> set[int]:
        return actors - self._table.items_of.keys()

    def _serve(self, request: Request) -> Sample | None:
        sample = super()._serve(request)
        self.awaited_version = request.version + (sample is not None)
        return sample


class SynchronousShard(QueueShard):
    """PPO's queue. It collects one batch for each learner, all from one version of the weights.

    It lets only as many actors go on as the batches still need. Another takes the place of a late
    actor, so one that dies stalls nobody.
    """

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        super().__init__(config, layout, lineage)
        self._versions: dict[int, int] = {}  # that each learner last asked for
        self._learners = 1
        self._served = 0  # items of this version
        self._released_at: dict[int, float] = {}  # of the actors that are collecting
        self._chunk_items: dict[int, int] = {}  # of each actor's latest chunk
        self._chunk_seconds = 0.0

    def may_go(self, actors: set[int]) -> set[int]:
        now, going = time.monotonic(), set()
        patience = _LEAST_PATIENCE_SECONDS + 2 * self._chunk_seconds
        coming = [actor for actor, at in self._released_at.items() if now - at < patience]
        missing = self._learners * self._batch_size - self._served - len(self._table)
        missing -= sum(self._chunk_items.get(actor, 1) for actor in coming)
        for actor in sorted(actors):
            if missing > 0:
                going.add(actor)
                self._released_at[actor] = now
                missing -= self._chunk_items.get(actor, 1)
        return going

    def _insert(self, chunk: Chunk, actor: int) -> int:
        if (released_at := self._released_at.pop(actor, None)) is not None:
            self._chunk_seconds = max(time.monotonic() - released_at, 0.9 * self._chunk_seconds)
        self._chunk_items[actor] = chunk.items["steps"].size
        steps = super()._insert(chunk, actor)
        self._table.drop_older_than(self.awaited_version)
        return steps

    def _serve(self, request: Request) -> Sample | None:
        self._versions[request.rank], self._learners = request.version, request.learners
        if (version := min(self._versions.values())) > self.awaited_version:
            self.awaited_version, self._served = version, 0
            self._table.drop_older_than(version)
        is_its_turn = request.version == version and len(self._versions) == self._learners
        sample = self._take(request) if is_its_turn else None
        self._served += len(sample.items["steps"]) if sample else 0
        return sample


QUEUES = {"queue": QueueShard, "lockstep": LockstepShard, "synchronous": SynchronousShard}
