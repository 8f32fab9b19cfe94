"""What the roles ask of an algorithm. It opens no socket, starts no thread and writes no file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import field_validator
from torch import Tensor

from apex_zmq.algorithms.learner_group import ALONE
from apex_zmq.algorithms.schedules import Schedule, is_always_zero
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Fraction, Positive, Section
from apex_zmq.config.validate import validate
from apex_zmq.envs.observations import images_of
from apex_zmq.envs.spaces import Spaces
from apex_zmq.experience.layout import Column, Flow, Layout, Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.network import Network


class Settings(Section):
    """The keys under `algorithm:` that all algorithms have."""

    name: str
    """`apex`, `rainbow`, `iqn`, `r2d2`, `dpg`, `impala`, `appo` or `a3c`."""
    gamma: Fraction = 0.99
    """The discount."""
    clip_rewards: bool = False
    """The loss sees rewards clipped to [-1, 1], on Atari unless values are rescaled. Reported
    scores never are."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """`adam`, or `rmsprop`, which is centred, with a decay of 0.95 and its epsilon under the
    root."""
    learning_rate: Schedule = 5e-4
    """A schedule. Losses are means over the batch, not sums."""
    optimizer_epsilon: Positive = 2.5e-6
    """Keeps the optimizer's divisor above 0."""
    max_grad_norm: Positive | None = None
    """Gradients are scaled down to this norm."""
    normalize_observations: bool = False
    """Observations are scaled by their running mean and deviation, and cut at 5 deviations. The
    statistics are saved with the weights."""

    @field_validator("learning_rate")
    @classmethod
    def _can_train(cls, rate: Schedule) -> Schedule:
        if is_always_zero(rate):
            raise ValueError("at 0 throughout, nothing would be learnt")
        return rate

    def completed(self) -> Self:
        """With the defaults that depend on other keys."""
        return self

    def for_atari(self) -> Self:
        return self.with_defaults(clip_rewards=True)


class PolicyInput(NamedTuple):
    """What an action is chosen from, on the CPU."""

    observation: Tensor  # [E, ...] stacked
    reward: Tensor  # [E] that came with it
    state: Tensor  # [E, S] recurrent; zeros at an episode's start


class Exploration(NamedTuple):
    rng: np.random.Generator
    rank: np.ndarray  # [E] each environment's place among all the run's, from 0 to 1
    env_steps: int  # of the whole run

    def falling_to(self, ladder: np.ndarray, steps: int) -> np.ndarray:
        """From 1, in a straight line over so many steps."""
        return ladder if self.env_steps >= steps else 1 + (ladder - 1) * (self.env_steps / steps)


class Greedy(NamedTuple):
    action: Tensor  # [E, ...] as stored
    value: Tensor  # [E] the estimated return
    state: Tensor  # [E, S] recurrent, after this row


class Decision(NamedTuple):
    action: np.ndarray  # [E, ...] as stored
    value: np.ndarray  # [E] the estimated return
    extras: Columns  # each [E, ...]; they join the row
    state: np.ndarray  # [E, S] recurrent, after this row


@dataclass(frozen=True)
class Loss:
    total: Tensor  # a scalar to minimise
    statistics: dict[str, Tensor]  # detached scalars for the metrics
    priorities: Tensor | None = None  # [B], detached, for the prioritized table
    measured: Tensor | None = None  # what the network's normalizers should absorb


class Updates(NamedTuple):
    """How the learner works through one batch."""

    passes: int = 1
    minibatches: int = 1
    target_every: int | None = None  # updates between copies to the target network, if any
    max_policy_lag: int | None = None  # for a queue

    @property
    def per_batch(self) -> int:
        return self.passes * self.minibatches


S = TypeVar("S", bound=Settings)
Prepared = TypeVar("Prepared")


class Algorithm(ABC, Generic[S, Prepared]):
    settings_class: ClassVar[Any]  # of S
    flow: ClassVar[Flow] = "prioritized"
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete",)
    can_recur: ClassVar[bool] = False
    unused_keys: ClassVar[tuple[str, ...]] = ()  # of other sections; a config may not set them
    recurrent_keys: ClassVar[tuple[str, ...]] = ("network.lstm_size",)  # nor these, unless it is

    batch_class: Any  # a named tuple of the sample's arrays that it wants
    state_size = 0
    group = ALONE  # the trainer sets it
    network: Network
    window: Window
    updates: Updates

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config = config
        self.spaces = spaces
        self.settings = self.read_settings(config)
        self.env_steps = 0  # of the whole run, for schedules; whoever runs the algorithm sets it

    @classmethod
    def read_settings(cls, config: Config) -> S:
        return validate(cls.settings_class, config.algorithm.model_dump(), "algorithm.").completed()

    @classmethod
    @abstractmethod
    def apply_defaults(cls, config: Config) -> Config:
        """Fills in the defaults of other sections that depend on the algorithm."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    def layout_with(self, extras: dict[str, Column], items: dict[str, Column]) -> Layout:
        """The columns that every row has, and some more."""
        columns = {"reward": Column("float32"), "flags": Column("uint8"), **extras}
        columns["action"] = self.spaces.action.stored
        items, observation = {"steps": Column("uint32"), **items}, self.spaces.observation
        frame = observation.stored if images_of(observation) else None
        if frame is None:
            columns["observation"] = observation.stored
        choices = () if self.spaces.action.kind == "Box" else self.spaces.action.counts
        return Layout(self.flow, self.window, columns, items, frame, choices)

    @abstractmethod
    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision: ...

    @abstractmethod
    def greedy(self, inputs: PolicyInput) -> Greedy:
        """In torch alone, so that it can be exported, and its value has a gradient."""

    @abstractmethod
    def describe_items(self, rows: Columns) -> Columns:
        """On the actor: a chunk's [E, T] rows and notes -> the layout's [E, K] item columns."""

    @abstractmethod
    def prepare(self, batch: Any, target: Any) -> Prepared:
        """The part of an update that needs no online weights, so another core can run it ahead."""

    @abstractmethod
    def loss(self, prepared: Prepared) -> Loss: ...

    def backward(self, loss: Loss, prepared: Prepared) -> None:
        """Leaves the gradients on the network's parameters, and updates its normalizers."""
        loss.total.backward()
        if loss.measured is not None and loss.measured.numel():
            for measured in self.group.gather(loss.measured):
                self.network.absorb(measured)
