"""What every shard of the replay does: it answers the learner, and holds actors back."""

import uuid
from abc import ABC, abstractmethod
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.replay.snapshots import Snapshots
from apex_zmq.transport.messages import Progress, ReplayCounts, Reply, Request


class ReplayShard(ABC):
    """Serves one start of a learner, and counts from 0."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        self.id = uuid.uuid4().hex
        self.layout = layout
        self.lineage = lineage
        self.messages_refused = 0
        self.awaited_version = 0  # that a released actor must have before it goes on
        self._snapshots: Snapshots | None = None
        self._capacity = config.replay.capacity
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
        if request.rank == 0:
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
