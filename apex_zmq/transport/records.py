"""The records that roles leave in the store. Writers repeat them, so a flush loses nothing."""

import statistics
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, JsonValue

from apex_zmq.experience.layout import Layout
from apex_zmq.transport.codec import Message
from apex_zmq.transport.messages import Progress, ReplayCounts

# A role that has not written for this long is taken to be gone.
LIVE_SECONDS = 5.0
# How often roles write their status and look for news.
TICK_SECONDS = 0.2
# How long the end of a run waits for the actors' last steps.
FAREWELL_SECONDS = 1.5


class Record(Message):
    key: ClassVar[str]
    ttl_seconds: ClassVar[float] = LIVE_SECONDS

    run_id: str  # new at each start of a learner; empty from a role that has joined none


class Announcement(Record):
    """The learner announces all that a role needs to join its run."""

    key = "run"

    lineage: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]  # it stays the same across a resume
    config: dict[str, Any]
    spaces: dict[str, Any]
    measured: dict[str, Any] = {}
    layout: Layout


class LearnerHeartbeat(Record):
    """The learner posts this after the parameters that it names."""

    key = "beat"

    version: int
    env_steps: int
    actors: int = 0  # alive
    env_kwargs: dict[str, JsonValue] = {}  # that the curriculum puts over `env.kwargs`


class Parameters(Record):
    key = "parameters"
    ttl_seconds = 60.0

    version: int  # updates behind these weights
    env_steps: int = 0  # of the run, when they were taken
    wall_seconds: float = 0.0
    weights: dict[str, np.ndarray]


class PoolIndex(Record):
    """In self-play, the learner lists the pool: each member's updates, env_steps and rating."""

    key = "pool"
    ttl_seconds = 60.0

    members: list[tuple[int, int, float]]


class PoolWeights(Record):
    """The learner posts one for each member of the pool, under that member's updates."""

    key = "opponent"
    ttl_seconds = 600.0

    weights: dict[str, np.ndarray]


class ActorAssignment(Message):
    index: int  # never given twice in a run; seeds derive from it
    first_env: int  # its place among the environments of all living actors
    total_envs: int


class AssignmentRecord(Record):
    """The learner posts one for each living actor, under that actor's role id."""

    key = "ticket"
    ttl_seconds = 60.0

    assignment: ActorAssignment


class ReplayAddress(Record):
    """Each shard posts where it listens."""

    key = "replays"

    replay_id: str
    for_actors: str
    for_learner: str
    key_fingerprint: str = ""


class Receipt(Record):
    """A shard posts one for each actor, which stays within a few chunks of `released`."""

    key = "receipt"

    received: int
    released: int  # lags `received` while the actors are ahead of the learner
    version: int = 0  # of the parameters that the actor must have before it goes on


class Scores(Message):
    """The episodes of one evaluation."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float] = {}  # the means of the info metrics
    cut_short: bool = False  # its time ran out, so some episodes are missing or unfinished
    task: str = ""  # the settings that say what was measured

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    def score(self, metric: str) -> float | None:
        """Returns the mean of an `evaluation.metric`, or None if no episode gave it."""
        if metric.startswith("info."):
            return self.info.get(metric.removeprefix("info."))
        return statistics.fmean(self.lengths) if metric == "length" else self.mean


class Evaluation(Record):
    """An evaluator posts this, with the very weights that it scored. The learner removes it."""

    key = "evaluation"
    ttl_seconds = 60.0

    scores: Scores
    parameters: Parameters


class Status(Record):
    key = "status"

    id: str
    role: str
    host: str
    pid: int
    waiting_for: str  # empty while it works
    seconds: float
    waited_seconds: float
    cpu_seconds: float
    left: bool = False  # its last word
    envs: int = 0  # an actor's, once it wants an assignment
    progress: Progress | None = None  # an actor's
    counts: ReplayCounts | None = None  # the replay's


class Report(Record):
    """The learner posts the latest line of metrics, or the summary."""

    key = "report"
    ttl_seconds = 7 * 24 * 3600.0

    fields: dict[str, Any]
    curve: list[tuple[int, float]]  # the run's `episode_return` against `env_steps`
    title: str


class Stop(Record):
    """Ends the roles that joined this run, and those that it names. So an old one is harmless."""

    key = "stop"
    ttl_seconds = 24 * 3600.0

    reason: str
    failed: bool = False
    role_ids: list[str] = []
    final_version: int = 0  # of the parameters that an evaluator is to score before it ends
    final_seconds: float = 0.0  # that it may take for that
