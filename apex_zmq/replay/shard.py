"""One shard of the replay: a table that answers the learner's requests, and holds actors back."""

import logging
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.replay.prioritized import PrioritizedTable, least_bytes
from apex_zmq.replay.queue import QueueTable
from apex_zmq.replay.snapshots import Snapshots
from apex_zmq.system.resources import expect_memory
from apex_zmq.transport.messages import Progress, ReplayCounts, Reply, Request

log = logging.getLogger(__name__)


def make_shard(
    config: Config,
    layout: Layout,
    lineage: str = "",
    snapshots: Path = Path(),
    earlier: "ReplayShard | None" = None,
    rng: np.random.Generator | None = None,
) -> "ReplayShard":
    """Makes a shard.

    A table keeps the experience of its `lineage`, from `earlier` or from a snapshot.
    """
    kept = None
    if earlier and (earlier.lineage, earlier.layout) != (lineage, layout):
        earlier.save()
    elif isinstance(earlier, _Prioritized):
        kept = earlier.hand_over()
    if layout.queued:
        return _Queued(config, layout, lineage)
    table = kept
    if table is None or table.settings.model_dump() != config.replay.model_dump():
        expect_room(config, layout)
        rng = rng or np.random.default_rng()
        table = PrioritizedTable(config.replay, layout, rng, config.actors.chunk_length)
        for chunk in kept.chunks() if kept else ():
            table.insert(chunk)
    saved = None
    if config.checkpoint.replay:
        saved = Snapshots(table, snapshots / lineage, config.checkpoint.every_seconds)
    if kept:
        log.info("keeping %d steps for the resumed learner", table.size)
    elif saved:
        saved.restore()
    return _Prioritized(config, lineage, table, saved)


def expect_room(config: Config, layout: Layout, shards: int = 1) -> None:
    """Refuses tables that this machine cannot hold."""
    if not layout.queued:
        capacity = config.replay.capacity
        needed = shards * least_bytes(capacity, layout, config.actors.chunk_length)
        expect_memory(needed, f"replay.capacity: {shards * capacity:,} steps", "lower it")


class ReplayShard(ABC):
    """Serves one start of a learner, and counts from 0."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        self.id = uuid.uuid4().hex
        self.layout = layout
        self.lineage = lineage
        self.messages_refused = 0
        self.awaited_version = 0  # that a released actor must have before it goes on
        self._snapshots: Snapshots | None = None
        self._capacity = 0 if layout.flow == "lockstep" else config.replay.capacity
        self._steps_inserted = 0
        self._news: dict[int, Progress] = {}

    @property
    def counts(self) -> ReplayCounts:
        return ReplayCounts(
            replay_id=self.id,
            capacity=self._capacity,
            steps_inserted=self._steps_inserted,
            messages_refused=self.messages_refused,
            **self._table_counts(),
        )

    def insert(self, chunk: Chunk, progress: Progress) -> None:
        """Raises ValueError, and changes nothing, if the chunk does not fit the run."""
        chunk.check(self.layout)
        self._steps_inserted += self._insert(chunk, progress.index)
        self._news[progress.index] = progress

    def answer(self, request: Request) -> Reply:
        sample, news = self._serve(request), []
        if request.leads:
            news, self._news = [*self._news.values()], {}
        return Reply(sample=sample, progress=news, counts=self.counts)

    def run_periodic_tasks(self) -> None:
        if self._snapshots:
            self._snapshots.keep_up()

    def save(self) -> None:
        """Writes a last snapshot, if the run keeps any."""
        if self._snapshots:
            self._snapshots.close(save=True)

    @abstractmethod
    def may_go(self, actors: set[int]) -> set[int]:
        """Returns those of the actors that need not wait for the learner."""

    @abstractmethod
    def _insert(self, chunk: Chunk, actor: int) -> int: ...

    @abstractmethod
    def _serve(self, request: Request) -> Sample | None: ...

    @abstractmethod
    def _table_counts(self) -> dict[str, Any]: ...


class _Prioritized(ReplayShard):
    def __init__(
        self, config: Config, lineage: str, table: PrioritizedTable, snapshots: Snapshots | None
    ) -> None:
        super().__init__(config, table.layout, lineage)
        self._table = table
        self._snapshots = snapshots
        self._batch_size = config.learner.batch_size
        self._steps_kept = table.size
        self._steps_allowed: int | None = 0

    def hand_over(self) -> PrioritizedTable:
        if self._snapshots:
            self._snapshots.close(save=False)
        self._table.steps_refused = self._table.priorities_refused = 0
        return self._table

    def may_go(self, actors: set[int]) -> set[int]:
        allowed = self._steps_allowed
        return actors if allowed is None or self._steps_inserted < allowed else set()

    def _insert(self, chunk: Chunk, actor: int) -> int:
        return self._table.insert(chunk)

    def _serve(self, request: Request) -> Sample | None:
        for update in request.updates:
            self._table.update(update.keys, update.priorities)
        if request.leads:
            self._steps_allowed = request.steps_allowed
        count = min(request.count, self._batch_size)
        return self._table.sample(count) if count and self._table.size else None

    def _table_counts(self) -> dict[str, Any]:
        table = self._table
        return {
            "size": table.size,
            "priority": table.total,
            "steps_kept": self._steps_kept,
            "steps_refused": table.steps_refused,
            "priorities_refused": table.priorities_refused,
        }


class _Queued(ReplayShard):
    """Actors wait only while a whole batch is ready, so the two sides never both wait."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        super().__init__(config, layout, lineage)
        self._table = QueueTable(layout)
        self._batch_size = config.learner.batch_size

    def may_go(self, actors: set[int]) -> set[int]:
        if self.layout.flow == "lockstep":
            return actors - self._table.items_of.keys()
        full = self._table.size >= self._capacity and len(self._table) >= self._batch_size
        return set() if full else actors

    def _insert(self, chunk: Chunk, actor: int) -> int:
        return self._table.insert(chunk, actor)

    def _serve(self, request: Request) -> Sample | None:
        self._table.drop_older_than(request.oldest_version)
        count = min(request.count, len(self._table))
        ready = count >= max(1, request.least)
        if self.layout.flow == "lockstep":
            self.awaited_version = request.version + ready
        return self._table.sample(count) if ready else None

    def _table_counts(self) -> dict[str, Any]:
        table = self._table
        return {
            "size": table.size,
            "steps_served": table.steps_served,
            "steps_stale": table.steps_stale,
            "items_stale": table.items_stale,
        }
