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
    """One replay process's state. A resumed run gets a new one, whose counters start at 0."""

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
        """Stores an actor's experience, or if malformed raises ValueError and changes nothing."""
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
        """Writes the experience to disk a last time, if the run saves its replay."""
        if self._snapshots:
            self._snapshots.close(save=True)

    def abandon(self) -> None:
        """Stops saving the experience to disk, and unlocks the folder without a last save."""
        if self._snapshots:
            self._snapshots.close(save=False)

    @abstractmethod
    def may_go(self, actors: set[int]) -> set[int]:
        """Returns those of the actors that need not wait for the learner."""

    @abstractmethod
    def _insert(self, chunk: Chunk, actor: int) -> int: ...

    @abstractmethod
    def _serve(self, request: Request) -> Sample | None: ...

    @abstractmethod
    def _table_counts(self) -> dict[str, Any]: ...
