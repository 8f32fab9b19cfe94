"""Makes one shard of the replay: a queue for on-policy algorithms, or else a prioritized table."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.replay.prioritized import PrioritizedTable, least_bytes
from apex_zmq.replay.queue_shards import QUEUES
from apex_zmq.replay.snapshots import Snapshots
from apex_zmq.system.resources import expect_memory
from apex_zmq.transport.messages import Request

log = logging.getLogger(__name__)


def make_shard(
    config: Config,
    layout: Layout,
    lineage: str = "",
    snapshots: Path | None = None,
    earlier: ReplayShard | None = None,
    rng: np.random.Generator | None = None,
) -> ReplayShard:
    """Makes a replay process's queue or prioritized table, whichever `layout` asks for.

    `lineage` identifies a run across resumes. A resumed run's table takes over the `earlier`
    shard's experience, or else loads it from the folder `snapshots`.
    """
    kept = None
    if earlier and (earlier.lineage, earlier.layout) != (lineage, layout):
        earlier.save()
    elif isinstance(earlier, _Prioritized):
        kept = earlier.hand_over()
    if layout.flow in QUEUES:
        return QUEUES[layout.flow](config, layout, lineage)
    table = kept
    if table is None or table.settings.model_dump() != config.replay.model_dump():
        expect_room(config, layout)
        rng = rng or np.random.default_rng()
        table = PrioritizedTable(config.replay, layout, rng, config.actors.chunk_length)
        for chunk in kept.chunks() if kept else ():
            table.insert(chunk)
    saved = None
    if snapshots and config.checkpoint.replay is not False:
        seconds = config.checkpoint.every_seconds if config.checkpoint.replay else None
        saved = Snapshots(table, snapshots / lineage, seconds)
    if kept:
        log.info("keeping %d steps for the resumed learner", table.size)
    elif saved:
        saved.restore()
    return _Prioritized(config, lineage, table, saved)


def shard_of(table: PrioritizedTable, config: Config) -> ReplayShard:
    """Serves a table that is full already, such as an offline run's."""
    return _Prioritized(config.model_copy(update={"replay": table.settings}), "", table, None)


def expect_room(config: Config, layout: Layout, shards: int = 1) -> None:
    """Raises ConfigError if so many prioritized tables would not fit in this machine's memory."""
    if layout.flow not in QUEUES:
        capacity = config.replay.capacity
        needed = shards * least_bytes(capacity, layout, config.actors.chunk_length)
        expect_memory(needed, f"replay.capacity: {shards * capacity:,} steps", "lower it")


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
        self.abandon()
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
        if request.rank == 0:
            self._steps_allowed = request.steps_allowed
        count = min(request.count, request.batches * self._batch_size)
        if not (count and self._table.size):
            return None
        rows = self._table.new_rows(self.id, request.copied) if request.copied else None
        return self._table.sample(count, rows)

    def _table_counts(self) -> dict[str, Any]:
        table = self._table
        return {
            "size": table.size,
            "priority": table.total,
            "steps_kept": self._steps_kept,
            "steps_refused": table.steps_refused,
            "priorities_refused": table.priorities_refused,
        }
