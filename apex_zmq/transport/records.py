"""The records that a run's processes (roles) put in Redis, and repeat in case it loses them."""

import statistics
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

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

# The waits of the learner that `status` has advice for: the replay's warm-up, more steps from the
# actors, and its own thread that loads the batches.
WaitCause = Literal["warm_up", "actors", "loader"]


class Wait(NamedTuple):
    """What a process waits for: in words for a person, and as a `cause` for code to test."""

    words: str  # empty if there is nothing to wait for
    cause: WaitCause | None = None


class Record(Message):
    key: ClassVar[str]
    ttl_seconds: ClassVar[float] = LIVE_SECONDS

    run_id: str  # new at each start of a learner; empty from a role that has joined none


class Announcement(Record):
    """The config and spaces that a process needs to join a run. The learner posts it."""

    key = "run"

    lineage: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]  # it stays the same across a resume
    config: dict[str, Any]
    spaces: dict[str, Any]
    measured: dict[str, Any] = {}
    open_keys: list[str] = []  # the config keys that each host chooses for itself
    layout: Layout


class LearnerHeartbeat(Record):
    """Shows that the learner lives. It is posted after the parameters of the same `version`."""

    key = "beat"

    version: int
    env_steps: int
    actors: int = 0  # how many are alive
    env_kwargs: dict[str, JsonValue] = {}  # what the curriculum changes in `env.kwargs`


class Challenge(Record):
    """A nonce that a process posts until a learner signs it, and so proves that it is alive."""

    key = "challenges"

    role_id: str
    nonce: str


class Answer(Record):
    """The learner's answer to a `Challenge`, which it posts under the challenge's nonce."""

    key = "answer"


class Parameters(Record):
    key = "parameters"
    ttl_seconds = 60.0

    version: int  # the number of updates that these weights have had
    env_steps: int = 0  # of the run, when they were taken
    wall_seconds: float = 0.0
    weights: dict[str, np.ndarray]


class ActorAssignment(Message):
    index: int  # never given twice in a run; seeds derive from it
    first_env: int  # the number of its first environment among those of all living actors
    total_envs: int


class AssignmentRecord(Record):
    """An actor's number and its environments' numbers, which the learner posts under its id."""

    key = "ticket"
    ttl_seconds = 60.0

    assignment: ActorAssignment


class ReplayAddress(Record):
    """The addresses at which one shard of the replay listens."""

    key = "replays"

    replay_id: str
    for_actors: str
    for_learner: str


class Receipt(Record):
    """A replay shard's count of an actor's messages. The actor may send a few past `released`."""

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
    unconfirmed: bool = False  # its time ran out while it was confirming a target
    faulted_episodes: int = 0  # how many a fault cut; they were played again
    capped_episodes: int = 0  # how many `evaluation.max_steps` cut; they count as they stood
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
    """An evaluator's scores and the weights that earned them. The learner deletes it once read."""

    key = "evaluation"
    ttl_seconds = 60.0

    scores: Scores
    parameters: Parameters


class Status(Record):
    """Shows that a process is alive, and what it is doing."""

    key = "status"

    id: str
    role: str
    host: str
    pid: int
    waiting_for: str  # in words for a person; empty while it works
    wait_cause: WaitCause | None = None
    seconds: float
    waited_seconds: float
    cpu_seconds: float
    left: bool = False  # the role has ended, and this is its last status
    records_refused: int = 0  # how many it found in the store without the run's signature
    envs: int = 0  # an actor's number of environments, once it wants an assignment
    clients: int | None = None  # that an actor has now, if it takes any
    client_refusals: int = 0
    progress: Progress | None = None  # an actor's
    counts: ReplayCounts | None = None  # the replay's


class Report(Record):
    """The learner's latest line of metrics, or at the end its summary."""

    key = "report"
    ttl_seconds = 7 * 24 * 3600.0

    fields: dict[str, Any]
    curve: list[tuple[int, float]]  # the run's `episode_return` against `env_steps`
    title: str


class Stop(Record):
    """Ends the processes of this run id and those in `role_ids`, so an old one harms no new run."""

    key = "stop"
    ttl_seconds = 24 * 3600.0

    reason: str
    failed: bool = False
    role_ids: list[str] = []
    final_version: int = 0  # of the parameters that an evaluator is to score before it ends
    final_seconds: float = 0.0  # how long that evaluation may take
