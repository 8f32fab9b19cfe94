"""The interface of an algorithm, which opens no socket, starts no thread and writes no file.

A row is one time step of one environment. An item is the transition, sequence or unroll that the
replay serves. `act`, `begin_batch` and `update` are functions of tensors. Randomness, schedules and
the target network are passed in, so that their torch calls can be recorded and replayed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.algorithms.optimizers import Optimizer, move_towards
from apex_zmq.algorithms.settings import Settings
from apex_zmq.capture.captured import Captured
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import validate
from apex_zmq.experience.layout import Column, FlowName, Layout, Window
from apex_zmq.experience.rows import Columns
from apex_zmq.flows import FLOWS
from apex_zmq.networks.network import Network
from apex_zmq.networks.noise import Noise
from apex_zmq.seeds import Stream, generator
from apex_zmq.spaces.observations import images_of
from apex_zmq.spaces.spaces import Spaces


class PolicyInput(NamedTuple):
    """What an action is chosen from, in each of E environments."""

    observation: Tensor  # [E, ...] stacked
    reward: Tensor  # [E] that came with the observation
    state: Tensor  # [E, S] recurrent; zeros at an episode's start


class Exploration(NamedTuple):
    rng: Noise
    scale: Tensor  # [E] from `exploration_scale`, such as each environment's epsilon
    memory: Tensor  # [E, exploration_size] for correlated noise; zeros at an episode's start


class Greedy(NamedTuple):
    action: Tensor  # [E, ...] as stored
    value: Tensor  # [E] the estimated return
    state: Tensor  # [E, S] recurrent, after this row


class Decision(NamedTuple):
    action: Tensor  # [E, ...] as stored
    extras: dict[str, Tensor]  # each [E, ...]; they join the row
    state: Tensor  # [E, S] recurrent, after this row
    memory: Tensor  # [E, exploration_size] after this row


_ABSENT: Any = None


class StoredBatch(NamedTuple):
    """B items, each as the rows that it spans. A field that the replay does not store is None."""

    observation: Tensor  # [B, rows, ...] unstacked
    reward: Tensor  # [B, rows] the reward that led to each row
    flags: Tensor  # [B, rows] uint8
    action: Tensor  # [B, rows, ...]
    weight: Tensor = _ABSENT  # [B] the importance weights of a prioritized draw
    state: Tensor = _ABSENT  # [B, S] the actor's recurrent state, before the first unrolled row
    log_prob: Tensor = _ABSENT  # [B, rows] of each action, under the policy that took it


class Loss(NamedTuple):
    total: Tensor  # a scalar to minimise
    statistics: dict[str, Tensor]  # scalars for the metrics
    priorities: Tensor | None = None  # [B], for the prioritized table
    moments: Tensor | None = None  # the batch's means and variances, for the normalizers


@dataclass(frozen=True, eq=False)
class UpdateContext:
    """What an update uses besides its batch and the online network."""

    rng: Noise
    schedule: Mapping[str, Tensor]  # the present value of each setting that is a `Schedule`
    target: Any = None  # the target network, if `updates.target_every` asks for one
    optimizers: Mapping[str, Optimizer] = field(default_factory=dict)
    group: LearnerGroup = ALONE

    def minimize(self, loss: Tensor, optimizer: str = "", rate: Tensor | None = None) -> None:
        """Makes one step of the named optimizer, by default at `algorithm.learning_rate`."""
        chosen = self.optimizers[optimizer]
        rate = self.schedule["learning_rate"] if rate is None else rate
        chosen.step(chosen.gradients(loss, self.group), rate)


class Updates(NamedTuple):
    """How the learner works through one batch."""

    passes: int = 1
    minibatches: int = 1
    target_every: int | None = None  # updates between calls of `update_target`, if there is one
    max_policy_lag: int | None = None  # for a queue
    target_rate: float = 1.0
    shuffles: bool = False  # each pass takes the batch's rows in a new order

    @property
    def per_batch(self) -> int:
        return self.passes * self.minibatches


S = TypeVar("S", bound=Settings)


class Algorithm(ABC, Generic[S]):
    settings_class: ClassVar[Any] = Settings
    flow: ClassVar[FlowName] = "prioritized"
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete",)
    can_recur: ClassVar[bool] = False
    has_critic: ClassVar[bool] = False  # beside its policy, so `network.critic_only` applies
    trains_on_actors: ClassVar[bool] = False  # they send gradients, which one learner applies
    unused_keys: ClassVar[tuple[str, ...]] = ()  # besides its flow's; a config may not set them
    recurrent_keys: ClassVar[tuple[str, ...]] = ("network.lstm_size",)  # unused without an LSTM

    # A subclass sets these in its constructor.
    network: Network
    window: Window
    updates: Updates
    batch_class: Any = StoredBatch  # the named tuple that `prepare` gets
    state_size = 0
    exploration_size = 0
    sees_reward = False  # whether `act` and `greedy` use the reward that came with an observation

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config = config
        self.spaces = spaces
        self.settings = self.read_settings(config)
        self.rng = Noise(generator(config.seed, Stream.LEARNING))  # an update's `context.rng`
        self.demonstrations = FLOWS[self.flow].demonstrations(config)  # the last items of a batch

    @classmethod
    def read_settings(cls, config: Config) -> S:
        return validate(cls.settings_class, config.algorithm.model_dump(), "algorithm.").completed()

    @classmethod
    def is_off_policy(cls) -> bool:
        return FLOWS[cls.flow].draws_by_priority

    @classmethod
    def is_offline(cls) -> bool:
        return not FLOWS[cls.flow].has_actors

    @classmethod
    def all_unused_keys(cls) -> tuple[str, ...]:
        for_critics = () if cls.has_critic else ("network.critic_only",)
        return (*FLOWS[cls.flow].unused_keys, *cls.unused_keys, *for_critics)

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        """Fills in the algorithm's defaults for config sections such as `replay` and `learner`."""
        if not cls.is_off_policy():
            return config
        if cls.is_offline():
            unpaced = {"warmup_steps": 1, "samples_per_step": None, "alpha": 0}
            return config.with_section_defaults(replay=unpaced)
        return config.with_section_defaults(replay={"warmup_steps": config.warmup_steps})

    @property
    def layout(self) -> Layout:
        """Declares the arrays that actors send: by default the rows, and each item's priority."""
        return self.layout_with({}, {"priority": Column("float32")})

    def layout_with(self, extras: dict[str, Column], items: dict[str, Column]) -> Layout:
        """Returns a `layout` with the usual arrays, plus `extras` per row and `items` per item."""
        columns = {"reward": Column("float32"), "flags": Column("uint8"), **extras}
        columns["action"] = self.spaces.action.stored
        items, observation = {"steps": Column("uint32"), **items}, self.spaces.observation
        frame = observation.stored if images_of(observation) else None
        if frame is None:
            columns["observation"] = observation.stored
        choices = () if self.spaces.action.kind == "Box" else self.spaces.action.counts
        return Layout(self.flow, self.window, columns, items, frame, choices)

    def captured(
        self,
        function: Any,
        name: str,
        device: torch.device,
        *,
        allowed: bool = True,
        **options: bool,
    ) -> Captured:
        """Wraps `function` so that its torch calls are recorded and replayed, if configured."""
        enabled = allowed and self.config.captures(device.type)
        skips = not self.config.learner.capture
        return Captured(function, self, name, enabled=enabled, skips_own_code=skips, **options)

    # On the actors.

    def exploration_scale(self, rank: np.ndarray, env_steps: int) -> np.ndarray:
        """Returns how much each environment explores, such as its epsilon.

        `rank` is the environment's place among those of all actors, from 0 to 1.
        """
        return np.ones_like(rank)

    @abstractmethod
    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision: ...

    @abstractmethod
    def greedy(self, inputs: PolicyInput) -> Greedy:
        """Returns the best action and its differentiable value. It must export to ONNX."""

    @abstractmethod
    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        """Returns each item's count of environment `steps` and initial `priority`, as [E, K].

        `rows` are T time steps of E environments that an actor will send, with `act`'s extras.
        """

    def correct_rows(self, rows: Columns, action: np.ndarray) -> Columns:
        """Returns what changes in [E, ...] rows whose environments executed another `action`."""
        return {"action": action}

    def correct_state(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Returns the [E, S] recurrent state that follows such an action."""
        return state

    # On the learner.

    @property
    def head_floats(self) -> int:
        """Estimates the floats that the heads and the loss need for a row, to check memory."""
        return 0

    def make_optimizers(self) -> dict[str, Optimizer]:
        """Returns the optimizers by their names. The network is on its device by now."""
        return {"": Optimizer(self.network.parameters(), self.settings)}

    def begin_from_weights(self) -> None:
        """Is called when a new run has loaded another run's weights, as with `--init-from`."""

    @abstractmethod
    def prepare(self, batch: Any) -> Any:
        """Turns stored rows into the tensors of an update, and uses no network.

        It gets many batches at once, so each tensor that it returns has one row for each item.
        """

    def begin_batch(self, batch: Any, context: UpdateContext) -> Any:
        """Computes, without gradients, what all the updates on one batch share."""
        return batch

    def loss(self, batch: Any, context: UpdateContext) -> Loss:
        raise NotImplementedError(f"{type(self).__name__} must define `loss` or `update`")

    def update(self, batch: Any, context: UpdateContext) -> Loss:
        """Makes one optimizer step on `loss`. Override it to use several optimizers."""
        return self.descend(self.loss(batch, context), context)

    def descend(self, loss: Loss, context: UpdateContext) -> Loss:
        optimizer = context.optimizers[""]
        gradients = optimizer.gradients(loss.total, context.group)
        self.absorb(loss.moments, context)
        optimizer.step(gradients, context.schedule["learning_rate"])
        return loss

    def absorb(self, moments: Tensor | None, context: UpdateContext) -> None:
        """Updates the network's running means and variances with every learner's `moments`."""
        if moments is not None and moments.numel():
            for each in context.group.gather(moments):
                self.network.absorb(each)

    def update_target(self, target: Any) -> None:
        """Moves the target network. It is called after every `updates.target_every` updates."""
        move_towards(target, self.network, self.updates.target_rate)
