"""The table and its flow control, answering the learner's requests."""

import uuid

from apex_zmq.config.schema import Config
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Layout
from apex_zmq.replay.prioritized import PrioritizedTable
from apex_zmq.replay.rate_limit import RateLimit
from apex_zmq.seeds import Stream, generator
from apex_zmq.transport.messages import PriorityUpdate, Progress, ReplayCounts, Reply


class Replay:
    def __init__(self, config: Config, layout: Layout) -> None:
        settings = config.replay
        self.id = uuid.uuid4().hex
        self.messages_refused = 0
        self._layout = layout
        self._batch_size = config.learner.batch_size
        self._table = PrioritizedTable(settings, layout, generator(config.seed, Stream.REPLAY))
        # Enough for the learner to go on while a waiting actor wakes and fills a chunk.
        chunk_steps = config.actors.envs * config.actors.chunk_length
        slack = (settings.samples_per_step or 0) * chunk_steps + self._batch_size
        self.limit = RateLimit(settings.samples_per_step, settings.warmup_steps, slack)
        self._news: dict[int, Progress] = {}

    @property
    def counts(self) -> ReplayCounts:
        return ReplayCounts(
            replay_id=self.id,
            size=self._table.size,
            steps_inserted=self.limit.steps,
            steps_refused=self._table.steps_refused,
            priorities_refused=self._table.priorities_refused,
            messages_refused=self.messages_refused,
        )

    def insert(self, chunk: Chunk, progress: Progress) -> None:
        """Raises ValueError, and changes nothing, if the chunk does not fit the run."""
        chunk.check(self._layout)
        self.limit.steps += self._table.insert(chunk)
        self._news[progress.index] = progress

    def answer(self, updates: list[PriorityUpdate]) -> Reply:
        for update in updates:
            self._table.update(update.keys, update.priorities)
        sample, waiting_for = None, ""
        if self.limit.learner_may_go:
            sample = self._table.sample(self._batch_size)
            self.limit.samples += self._batch_size
        elif self.limit.warm:
            waiting_for = "the actors (replay.samples_per_step)"
        else:
            waiting_for = "the actors to warm the replay up"
        news, self._news = [*self._news.values()], {}
        return Reply(sample=sample, waiting_for=waiting_for, progress=news, counts=self.counts)
