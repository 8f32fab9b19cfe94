"""Splits the learner's request for batches among the replay's shards, and joins their replies.

Only here are all shards known, so it also enforces the replay ratio, `replay.samples_per_step`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.config.schema import Config
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Sample
from apex_zmq.flows import FLOWS
from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.replay.rate_limit import RateLimit
from apex_zmq.seeds import Stream, generator
from apex_zmq.transport.messages import Copied, ReplayCounts, Reply, Request
from apex_zmq.transport.records import Wait

Orders = dict[str, dict[str, Any]]  # by shard, the fields of its request
CopyDescriber = Callable[[str, list[int]], Copied]  # of a shard, and the capacities of all


def make_sampler(
    config: Config, layout: Layout, group: LearnerGroup = ALONE, copied: CopyDescriber | None = None
) -> "ShardSampler":
    """Returns a sampler that draws by priority, or in order if the replay is a FIFO queue."""
    has_priorities = "priority" in layout.items
    return _ByPriority(config, layout, group, copied) if has_priorities else _InOrder(config)


class ShardSampler(ABC):
    """To get batches, call `make_requests`, send those to the shards, and `gather` the replies."""

    def __init__(self, config: Config) -> None:
        self._batch_size = config.learner.batch_size
        self._shards: dict[str, ReplayCounts] = {}  # the latest of each, living or not

    def make_requests(self, request: Request, shards: Collection[str]) -> dict[str, Request]:
        """Returns `request`, filled in for each of the shards that are there."""
        orders = self._orders(shards, request.batches)
        return {shard: request.model_copy(update=order) for shard, order in orders.items()}

    def gather(self, replies: list[Reply]) -> Sample | Wait:
        """Returns a sample of whole batches, or else a `Wait`. An empty one means to ask again."""
        for reply in replies:
            if reply.counts:
                self._record(reply.counts)
        return self._batch([reply.sample for reply in replies if reply.sample])

    def draw(self, replay: ReplayShard, request: Request) -> Sample | None:
        """Returns whole batches from a replay in this process."""
        self._record(replay.counts)
        batch = self.gather([replay.answer(self.make_requests(request, [replay.id])[replay.id])])
        return None if isinstance(batch, Wait) else batch

    def _record(self, counts: ReplayCounts) -> None:
        self._shards[counts.replay_id] = counts

    @abstractmethod
    def _orders(self, shards: Collection[str], batches: int) -> Orders: ...

    @abstractmethod
    def _batch(self, samples: list[Sample]) -> Sample | Wait: ...


class _ByPriority(ShardSampler):
    """Draws from each shard in proportion to its total priority, as if they were one buffer."""

    def __init__(
        self, config: Config, layout: Layout, group: LearnerGroup, copied: CopyDescriber | None
    ) -> None:
        super().__init__(config)
        self._copied = copied
        self._learners = group.size
        self._rng = generator(config.seed, Stream.REPLAY, 1)
        flow = FLOWS[layout.flow]
        self._batch_size -= flow.demonstrations(config) if flow.has_actors else 0
        self._batch_steps = group.size * self._batch_size * layout.window.trained
        # The first learner sets the pace. Limits of their own would drift apart, and deadlock.
        ratio = config.replay.samples_per_step if group.rank == 0 else None
        # Enough for the learner to go on while a waiting actor wakes and fills a chunk.
        self._chunk_samples = (ratio or 0) * config.actors.envs * config.actors.chunk_length
        ratio = ratio and ratio * (1 - config.replay.hindsight)  # the shards count copies as steps
        self._limit = RateLimit(ratio, config.warmup_steps, self._chunk_samples + self._batch_steps)

    def _record(self, counts: ReplayCounts) -> None:
        known = self._shards.get(counts.replay_id)
        if known is None:
            self._limit.steps += counts.steps_kept
        if (new := counts.steps_inserted - (known.steps_inserted if known else 0)) >= 0:
            self._limit.earn(new)
            super()._record(counts)

    def _orders(self, shards: Collection[str], batches: int) -> Orders:
        known = [self._shards[shard] for shard in shards if shard in self._shards]
        self._limit.steps = sum(each.steps_kept + each.steps_inserted for each in known)
        # What a request allows the actors can be trained on only three requests later.
        self._limit.slack = self._chunk_samples + (3 * batches - 2) * self._batch_steps
        counts = [0] * len(known)
        if self._limit.learner_may_go:
            held = sum(each.size for each in known) // self._batch_steps
            batches = int(max(1, min(batches, held, self._limit.credit / self._batch_steps + 1)))
            totals = [each.priority for each in known]
            counts = split(batches * self._batch_size, totals, self._rng.random())
        orders: Orders = {shard: {} for shard in shards}
        for each, count in zip(known, counts, strict=True):
            share = self._limit.room / len(known)
            allowed = None if share == math.inf else each.steps_inserted + max(0, math.ceil(share))
            orders[each.replay_id] = {"count": count, "steps_allowed": allowed}
            if count and self._copied:
                capacities = [shard.capacity for shard in known]
                orders[each.replay_id]["copied"] = self._copied(each.replay_id, capacities)
        return orders

    def _batch(self, samples: list[Sample]) -> Sample | Wait:
        if sum(len(sample.items["steps"]) for sample in samples) < self._batch_size:
            if not self._limit.warm:
                return Wait("the actors to warm the replay up", "warm_up")
            if self._limit.learner_may_go:
                return Wait("")
            return Wait("the actors (replay.samples_per_step)", "actors")
        batch = Sample.join(samples)
        self._limit.spend(self._learners * int(batch.items["steps"].sum()))
        return batch


def split(count: int, weights: list[float], offset: float) -> list[int]:
    """Splits `count` into whole shares in proportion to the weights.

    With a random `offset` in [0, 1), the rounding is unbiased.
    """
    ends = np.cumsum(weights)
    edges = np.floor(count * (ends / ends[-1]) + offset).clip(max=count).astype(int)
    return np.diff(edges, prepend=0).tolist()


class _InOrder(ShardSampler):
    """Takes from the fullest shard's queue, and then from the next, until a batch is whole."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._taken: list[Sample] = []

    def _orders(self, shards: Collection[str], batches: int) -> Orders:
        fullest = max(shards, key=lambda s: self._shards[s].size if s in self._shards else 0)
        least, count = self._missing, self._missing
        if len(shards) == 1:
            count += (batches - 1) * self._batch_size
        order = {"count": count, "least": least if len(shards) == 1 else 1}
        return {shard: {**order} if shard == fullest else {} for shard in shards}

    def _batch(self, samples: list[Sample]) -> Sample | Wait:
        self._taken += samples
        if self._missing > 0:
            more = len(self._shards) > 1 and samples
            return Wait("") if more else Wait("the actors", "actors")
        taken, self._taken = self._taken, []
        return Sample.join(taken)

    @property
    def _missing(self) -> int:
        return self._batch_size - sum(len(sample.items["steps"]) for sample in self._taken)
