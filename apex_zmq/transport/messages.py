"""What goes over the ZeroMQ sockets."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from apex_zmq.config.section import Count, Whole
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.rows import RECENT_EPISODES
from apex_zmq.experience.sample import Sample
from apex_zmq.transport.codec import Message

MOST_BATCHES = 512  # in one request


class Progress(Message):
    """One actor's totals in this run.

    They are totals so that a lost or repeated copy does no harm.
    """

    index: Whole  # its number in the run
    host: Annotated[str, Field(max_length=255)]
    pid: Whole
    env_steps: Whole
    steps_dropped: Whole
    episodes: Whole
    returns: Annotated[list[float], Field(max_length=RECENT_EPISODES)]  # the latest, oldest first
    version: Whole  # updates behind the parameters with which it began its latest chunk
    info: dict[str, float] = {}  # the means of env.info_metrics
    env_faults: Whole = 0
    latest_fault: Annotated[str, Field(max_length=1000)] = ""
    largest_reward: float = 0.0  # in size
    chunks: Whole = 0
    compute_seconds: float = 0.0  # spent on its chunks' priorities or gradients
    sync_seconds: float = 0.0  # from sending a chunk to holding the weights for the next


class ReplayCounts(Message):
    replay_id: str
    size: int  # steps held
    capacity: int = 0
    steps_inserted: int
    messages_refused: int
    priority: float = 0.0  # the total by which it draws
    steps_kept: int = 0  # from before a resume, or a snapshot
    steps_refused: int = 0  # for their priority
    priorities_refused: int = 0
    steps_served: int = 0  # by a queue
    steps_stale: int = 0
    items_stale: int = 0


class Delivery(Message):
    """A chunk on its way from an actor to the replay, over PUSH."""

    run_id: str
    sequence: Whole  # from 1
    chunk: Chunk
    progress: Progress


class PriorityUpdate(Message):
    keys: np.ndarray  # [B] int64
    priorities: np.ndarray  # [B] float32

    @model_validator(mode="after")
    def _pairs(self) -> Self:
        keys, priorities = self.keys, self.priorities
        typed = keys.dtype == np.int64 and priorities.dtype == np.float32
        if not typed or keys.ndim != 1 or priorities.shape != keys.shape:
            raise ValueError("expected one float32 priority for each int64 key")
        return self


class Request(Message):
    """The learner sends new priorities over REQ, and asks for a shard's share of its batches."""

    run_id: str
    rank: Whole = 0  # of several learners, the first hears the news and sets `steps_allowed`
    learners: Count = 1
    batches: Annotated[int, Field(ge=1, le=MOST_BATCHES)] = 1  # at most, from all shards
    updates: list[PriorityUpdate] = []
    count: Whole = 0  # items wanted
    least: Whole = 0  # a queue that has fewer serves none
    steps_allowed: Whole | None = 0  # a table that has taken in so many holds the actors back
    version: Whole = 0  # that the learner will have when it turns to this batch
    oldest_version: Whole = 0  # a queue drops what older weights made


class Reply(Message):
    """The replay's reply.

    It comes at once, since a REP socket that holds a request hears no other.
    """

    sample: Sample | None = None
    refusal: str = ""  # what the learner must wait for, if the request was not understood
    progress: list[Progress] = []  # of the actors heard since the last reply
    counts: ReplayCounts | None = None
