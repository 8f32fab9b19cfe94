"""What the roles ask of an algorithm. It opens no socket, starts no thread and writes no file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from torch import Tensor, nn

from apex_zmq.config.schema import Config, Count, Fraction, Positive, Section
from apex_zmq.config.validate import validate
from apex_zmq.envs.spaces import Spaces
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.torsos import Torso


class Settings(Section):
    """The keys under `algorithm:` that all algorithms have."""

    name: str
    gamma: Fraction = 0.99
    clip_rewards: bool = False
    """The loss sees rewards clipped to [-1, 1]; true on Atari. Reported scores never are."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """`rmsprop` is centred, with a decay of 0.95."""
    learning_rate: Positive = 5e-4
    optimizer_epsilon: Positive = 2.5e-6
    max_grad_norm: Positive | None = None
    target_every_updates: Count = 250
    """How often the target network is replaced by a copy of the online one."""


class Exploration(NamedTuple):
    rng: np.random.Generator
    rung: np.ndarray  # [E] each environment's place among all the run's, from 0 to 1
    env_steps: int  # of the whole run


class Decision(NamedTuple):
    action: np.ndarray  # [E]
    value: np.ndarray  # [E] the estimated return
    notes: Columns  # each [E, ...]; `initial_priorities` finds them beside the rows


class Batch(NamedTuple):
    """B windows of T rows, on the learner's device."""

    weight: Tensor  # [B] importance weights
    observation: Tensor  # [B, T, ...] unstacked, as stored
    reward: Tensor  # [B, T] the reward that led to each row
    flags: Tensor  # [B, T] uint8
    action: Tensor  # [B, T]


@dataclass(frozen=True)
class Loss:
    total: Tensor  # a scalar to minimise
    priorities: Tensor  # [B], detached
    statistics: dict[str, Tensor]  # detached scalars for the metrics


S = TypeVar("S", bound=Settings)
Prepared = TypeVar("Prepared")


class Algorithm(ABC, Generic[S, Prepared]):
    settings_class: type[S]
    network: nn.Module
    window: Window

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config = config
        self.spaces = spaces
        self.settings = self.read_settings(config)

    @classmethod
    def read_settings(cls, config: Config) -> S:
        return validate(cls.settings_class, config.algorithm.model_dump(), "algorithm.")

    def make_torso(self) -> Torso:
        return Torso(self.config.network, self.spaces.observation, self.config.env.frame_stack)

    @property
    def layout(self) -> Layout:
        columns = {"reward": Column("float32"), "flags": Column("uint8"), "action": Column("int32")}
        observation = self.spaces.observation
        if observation.kind == "image":
            return Layout(self.window, columns, frame=observation.stored)
        return Layout(self.window, {**columns, "observation": observation.stored}, frame=None)

    @abstractmethod
    def act(self, observation: Tensor, exploration: Exploration | None) -> Decision:
        """For [E, ...] stacked observations, on the CPU. Without `exploration`, greedy."""

    @abstractmethod
    def initial_priorities(self, rows: Columns) -> np.ndarray:
        """A chunk's [E, T] rows and notes -> [E, K], one for each whole window."""

    @abstractmethod
    def prepare(self, batch: Batch, target: nn.Module) -> Prepared:
        """The part of an update that needs no online weights, so another core can run it ahead."""

    @abstractmethod
    def loss(self, prepared: Prepared) -> Loss: ...
