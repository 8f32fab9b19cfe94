"""A table and its flow control, answering the learner's requests."""

import logging
import uuid
from abc import ABC, abstractmethod
from pathlib import Path

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.parts.snapshots import Snapshots
from apex_zmq.replay.prioritized import PrioritizedTable
from apex_zmq.replay.queue import QueueTable
from apex_zmq.replay.rate_limit import RateLimit
from apex_zmq.seeds import Stream, generator
from apex_zmq.transport.messages import Progress, ReplayCounts, Reply, Request

log = logging.getLogger(__name__)


def make_replay(
    config: Config,
    layout: Layout,
    lineage: str = "",
    snapshots: Path = Path(),
    earlier: "Replay | None" = None,
) -> "Replay":
    """A table keeps the experience of its `lineage`: from the `earlier` one, or from a snapshot."""
    kept = None
    if earlier and (earlier.lineage, earlier.layout) != (lineage, layout):
        earlier.save()
    elif isinstance(earlier, _Prioritized):
        kept = earlier.hand_over()
    if layout.queued:
        return _Queued(config, layout, lineage)
    return _Prioritized(config, layout, lineage, snapshots, kept)


class Replay(ABC):
    """Serves one leg of a run, and counts from 0."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        self.id = uuid.uuid4().hex
        self.layout = layout
        self.lineage = lineage
        self.messages_refused = 0
        self.awaited_version = 0  # that a released actor must have before it goes on
        self._snapshots: Snapshots | None = None
        self._batch_size = config.learner.batch_size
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
        served = self._serve(request)
        sample, waiting_for = (None, served) if isinstance(served, str) else (served, "")
        news, self._news = [*self._news.values()], {}
        return Reply(sample=sample, waiting_for=waiting_for, progress=news, counts=self.counts)

    def keep_house(self) -> None:
        if self._snapshots:
            self._snapshots.keep_up()

    def save(self) -> None:
        """Writes a last snapshot, if the run keeps any."""
        if self._snapshots:
            self._snapshots.save()

    @abstractmethod
    def may_go(self, actors: set[int]) -> set[int]:
        """Those of the actors that need not wait for the learner."""

    @abstractmethod
    def _insert(self, chunk: Chunk, actor: int) -> int: ...

    @abstractmethod
    def _serve(self, request: Request) -> Sample | str:
        """A batch, or what the learner must wait for."""

    @abstractmethod
    def _table_counts(self) -> dict[str, int]: ...


class _Prioritized(Replay):
    def __init__(
        self,
        config: Config,
        layout: Layout,
        lineage: str,
        folder: Path,
        kept: PrioritizedTable | None,
    ) -> None:
        super().__init__(config, layout, lineage)
        settings = config.replay
        if kept and kept.settings.model_dump() == settings.model_dump():
            self._table = kept
        else:
            self._table = PrioritizedTable(settings, layout, generator(config.seed, Stream.REPLAY))
            for chunk in kept.chunks() if kept else ():
                self._table.insert(chunk)
        if config.checkpoint.replay:
            seconds = config.checkpoint.every_seconds
            self._snapshots = Snapshots(self._table, folder, lineage, seconds)
        if kept:
            log.info("keeping %d steps for the resumed learner", self._table.size)
        elif self._snapshots:
            self._snapshots.restore()
        # Enough for the learner to go on while a waiting actor wakes and fills a chunk.
        chunk_steps = config.actors.envs * config.actors.chunk_length
        batch_steps = self._batch_size * layout.window.trained
        slack = (settings.samples_per_step or 0) * chunk_steps + batch_steps
        self._limit = RateLimit(settings.samples_per_step, config.warmup_steps, slack)
        self._limit.steps = min(self._table.size, max(1, config.warmup_steps))  # and no credit

    def hand_over(self) -> PrioritizedTable:
        if self._snapshots:
            self._snapshots.wait()
        self._table.steps_refused = self._table.priorities_refused = 0
        return self._table

    def may_go(self, actors: set[int]) -> set[int]:
        return actors if self._limit.actors_may_go else set()

    def _insert(self, chunk: Chunk, actor: int) -> int:
        steps = self._table.insert(chunk)
        self._limit.steps += steps
        return steps

    def _serve(self, request: Request) -> Sample | str:
        for update in request.updates:
            self._table.update(update.keys, update.priorities)
        if not self._limit.warm:
            return "the actors to warm the replay up"
        if not self._limit.learner_may_go:
            return "the actors (replay.samples_per_step)"
        sample = self._table.sample(self._batch_size)
        self._limit.samples += int(sample.items["steps"].sum())
        return sample

    def _table_counts(self) -> dict[str, int]:
        table = self._table
        return {
            "size": table.size,
            "steps_refused": table.steps_refused,
            "priorities_refused": table.priorities_refused,
        }


class _Queued(Replay):
    """Actors wait only while a whole batch is ready, so the two sides never both wait."""

    def __init__(self, config: Config, layout: Layout, lineage: str) -> None:
        super().__init__(config, layout, lineage)
        self._table = QueueTable(layout)

    def may_go(self, actors: set[int]) -> set[int]:
        if self.layout.flow == "lockstep":
            return actors - self._table.items_of.keys()
        full = self._table.size >= self._capacity and len(self._table) >= self._batch_size
        return set() if full else actors

    def _insert(self, chunk: Chunk, actor: int) -> int:
        return self._table.insert(chunk, actor)

    def _serve(self, request: Request) -> Sample | str:
        self._table.drop_older_than(request.oldest_version)
        ready = len(self._table) >= self._batch_size
        if self.layout.flow == "lockstep":
            self.awaited_version = request.version + ready
        return self._table.sample(self._batch_size) if ready else "the actors"

    def _table_counts(self) -> dict[str, int]:
        table = self._table
        return {
            "size": table.size,
            "steps_served": table.steps_served,
            "steps_stale": table.steps_stale,
            "items_stale": table.items_stale,
        }
