"""The ZeroMQ messages between the actors, the replay's shards and the learner."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from apex_zmq.config.section import Count, Whole
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.rows import RECENT_EPISODES
from apex_zmq.experience.sample import Sample
from apex_zmq.transport.codec import Message

MOST_BATCHES = 512  # in one request
MOST_UNCHANGED = 16  # names in `Progress.unchanged`


class Progress(Message):
    """One actor's counts since it joined the run. A lost or repeated copy does no harm."""

    index: Whole  # its number in the run
    host: Annotated[str, Field(max_length=255)]
    pid: Whole
    env_steps: Whole
    steps_dropped: Whole
    episodes: Whole
    returns: Annotated[list[float], Field(max_length=RECENT_EPISODES)]  # the latest, oldest first
    version: Whole  # of the parameters with which it began its latest chunk
    info: dict[str, float] = {}  # the means of env.info_metrics
    env_faults: Whole = 0
    latest_fault: Annotated[str, Field(max_length=1000)] = ""
    largest_reward: float = 0.0  # as an absolute value
    returns_differ: bool = False
    saturated_actions: float | None = None  # the share of float actions at a bound, lately
    # The returns of the episodes that began before any training.
    first_returns: Annotated[list[float], Field(max_length=RECENT_EPISODES)] = []
    # The names of the observation, or of its parts, that have never changed.
    unchanged: Annotated[list[str], Field(max_length=MOST_UNCHANGED)] = []
    chunks: Whole = 0
    compute_seconds: float = 0.0  # spent on its chunks' priorities or gradients
    sync_seconds: float = 0.0  # from sending a chunk to holding the weights for the next


class ReplayCounts(Message):
    replay_id: str
    size: int  # steps held
    capacity: int = 0
    steps_inserted: int
    messages_refused: int
    priority: float = 0.0  # the sum of its items' priorities
    steps_kept: int = 0  # that it began with, from before a resume or from a snapshot
    steps_refused: int = 0  # because their priority was not valid
    priorities_refused: int = 0
    steps_served: int = 0  # by a queue
    steps_stale: int = 0
    items_stale: int = 0


class Delivery(Message):
    """A chunk of an actor's consecutive time steps, on its way to the replay over PUSH."""

    run_id: str
    sequence: Whole  # counts the actor's chunks, from 1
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


class Copied(Message):
    """Which of a replay shard's time steps the learner has cached, and how many more would fit."""

    oldest: Whole = 0  # the copy holds each window whose first row's key is at least this
    end: Whole = 0  # and is below this
    room: Whole  # rows that the reply may bring
    reach: Whole  # about how many of the newest rows it could hold; older ones are not sent


class Request(Message):
    """The learner's message to one replay shard: new priorities, and how much to sample."""

    run_id: str
    rank: Whole = 0  # only learner 0 gets the actors' progress, and sets `steps_allowed`
    learners: Count = 1
    batches: Annotated[int, Field(ge=1, le=MOST_BATCHES)] = 1  # at most, from all shards
    updates: list[PriorityUpdate] = []
    count: Whole = 0  # items wanted
    copied: Copied | None = None  # without it, every item comes with its window
    least: Whole = 0  # a queue that has fewer items than this serves none
    steps_allowed: Whole | None = 0  # a table that with this many steps holds the actors back
    version: Whole = 0  # that the learner will have when it turns to this batch
    oldest_version: Whole = 0  # a queue drops what older weights made


class Reply(Message):
    """A shard's answer, sent at once even if empty: its REP socket hears nobody until then."""

    sample: Sample | None = None
    refusal: str = ""  # what the learner must wait for, if the request was not understood
    progress: list[Progress] = []  # of the actors heard since the last reply
    counts: ReplayCounts | None = None
