"""The ways, called flows, in which experience travels from the actors or a file to the learner.

Actors send chunks, which are blocks of time steps (rows). All that differs between the flows is
stated here, apart from the replay's shard and the metrics, which each have one class for each flow.
"""

import math
from typing import ClassVar, NamedTuple

from apex_zmq.config.schema import Config
from apex_zmq.experience.layout import FlowName, Window


class FirstUpdate(NamedTuple):
    env_steps: int  # that the actors must have taken before it
    needed_by: str
    keys: str  # that lower that number


class Flow:
    """The base flow, as in IMPALA: a queue serves each unroll once, oldest first."""

    name: ClassVar[FlowName] = "queue"
    unused_keys: ClassVar[tuple[str, ...]] = (
        *("replay.warmup_steps", "replay.samples_per_step", "replay.alpha", "replay.beta"),
        *("replay.recent_steps", "replay.hindsight", "data.share", "checkpoint.replay"),
    )
    has_actors = True  # and a replay

    # An actor:
    chunks_in_flight = 2  # may send so many before the replay releases the first
    sends_last_row_early = True  # before that row has an action, which may then use newer weights
    holds_weights = False  # for a whole chunk, and steps all its environments together
    drops_unfinished_unrolls = False  # when new weights come
    poll_seconds = 0.02  # between two looks for new weights

    # The learner:
    publish_seconds = 0.02  # at least, between two sets of weights; with 0 it publishes every one
    draws_by_priority = False
    most_batches = math.inf  # in one request
    request_seconds = 0.0  # of training that a request should bring at least, to spread its cost
    spare_batches = -1  # beyond one request's, at which it asks again; a queue's age as they wait

    # To fit a run to a machine:
    network_passes = 3  # for each trained step, with a backward pass counted as two
    actor_headroom = 1.25  # how much faster than the learner the actors should be
    most_actors = math.inf
    batch_has_every_env = False  # so more environments would change what is learnt

    def first_update(self, config: Config, window: Window) -> FirstUpdate:
        steps = config.learner.batch_size * window.trained + 1
        return FirstUpdate(steps, "one batch", "its unrolls or their length")

    def uses_per_step(self, config: Config, passes: int) -> float:
        """Returns how often the learner trains on each step."""
        return passes

    def most_steps_in_flight(self, config: Config, steps_within_lag: float) -> float:
        """Returns how many steps may be on their way to the learner before they are too old."""
        return steps_within_lag / 4

    def is_unpaced(self, config: Config) -> bool:
        """Returns whether the learner could train for ever without new experience."""
        return False

    def demonstrations(self, config: Config) -> int:
        """Returns how many items at the end of each batch come from `data.datasets`."""
        return 0


class Prioritized(Flow):
    """Ape-X: a table keeps the newest steps, and the learner draws from them by priority."""

    name: ClassVar[FlowName] = "prioritized"
    unused_keys: ClassVar[tuple[str, ...]] = ()
    sends_last_row_early = False
    poll_seconds = publish_seconds = request_seconds = 0.1
    draws_by_priority = True
    spare_batches = 1
    network_passes = 5  # the target takes two more

    def first_update(self, config: Config, window: Window) -> FirstUpdate:
        return FirstUpdate(config.warmup_steps + 1, "the warm-up", "replay.warmup_steps")

    def uses_per_step(self, config: Config, passes: int) -> float:
        return config.replay.samples_per_step or 1

    def most_steps_in_flight(self, config: Config, steps_within_lag: float) -> float:
        return config.replay.capacity / 4

    def is_unpaced(self, config: Config) -> bool:
        return config.replay.samples_per_step is None

    def demonstrations(self, config: Config) -> int:
        size = config.learner.batch_size
        items = min(max(round(config.data.share * size), 1), size - 1)
        return items if config.data.datasets else 0


class Offline(Prioritized):
    """The learner draws from its datasets alone. `env_steps` counts the steps it has trained on."""

    name = "offline"
    unused_keys: ClassVar[tuple[str, ...]] = (
        *("replay.count", "replay.capacity", "replay.warmup_steps", "replay.samples_per_step"),
        *("replay.recent_steps", "data.share", "checkpoint.replay", "curriculum.stages"),
    )
    has_actors = False

    def demonstrations(self, config: Config) -> int:
        return config.learner.batch_size


class _Waiting(Flow):
    """After each chunk, an actor waits for the weights that have been trained on it."""

    unused_keys: ClassVar[tuple[str, ...]] = (
        *Flow.unused_keys,
        "replay.capacity",
        "actors.chunk_length",
    )
    chunks_in_flight = most_batches = 1
    holds_weights = True
    poll_seconds = 1.0  # the replay's receipt says when to look
    publish_seconds = 0.0
    actor_headroom = 5.0  # the learner waits while the actors work

    def most_steps_in_flight(self, config: Config, steps_within_lag: float) -> float:
        return math.inf


class Synchronous(_Waiting):
    """PPO: each batch comes from one version of the weights."""

    name = "synchronous"
    drops_unfinished_unrolls = batch_has_every_env = True


class Lockstep(_Waiting):
    """A3C: an actor sends the gradient of its unrolls, and the learner applies it."""

    name = "lockstep"
    unused_keys = (*_Waiting.unused_keys, "learner.batch_size")
    network_passes = 0
    most_actors = 4  # a gradient is as many updates old as there are actors

    def first_update(self, config: Config, window: Window) -> FirstUpdate:
        steps = config.actors.envs * window.trained + 1
        return FirstUpdate(steps, "one batch", "its unrolls or their length")


FLOWS = {flow.name: flow for flow in (Flow(), Prioritized(), Offline(), Synchronous(), Lockstep())}
