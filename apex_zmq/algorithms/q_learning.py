"""What Ape-X DQN, Rainbow, IQN and R2D2 share: acting, and the loss around an estimate's own.

Double, dueling, noisy, n-step and recurrent are switches here. A subclass says what the Z numbers
are that the network gives for each action, and how they are trained.
"""

from abc import abstractmethod
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from apex_zmq.algorithms.base import Decision, Exploration, Greedy, Loss, PolicyInput
from apex_zmq.algorithms.off_policy import OffPolicy, OffPolicySettings
from apex_zmq.algorithms.sequences import Inputs, SequenceBatch, Sequences, mixed_priority
from apex_zmq.algorithms.transitions import Transitions
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction, Whole
from apex_zmq.envs.actions import DiscreteActions
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.experience.rows import FINAL, FIRST, Columns, is_step
from apex_zmq.networks import observation_ops
from apex_zmq.networks.heads import ActionHead
from apex_zmq.networks.noise import Rng, RowRng
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.networks.stacking import stack_from


class QSettings(OffPolicySettings):
    double: bool = True
    """The online network picks the bootstrap action, and the target network values it."""
    dueling: bool = True
    """The head adds a state's value to each action's advantage."""
    noisy: bool = False
    """The head's weights carry learnt noise (Fortunato et al., 2018). Each environment gets its own
    at every step, and evaluation uses none."""
    epsilon: Fraction = 0.4
    """Environment i of the N in living actors explores with epsilon^(1 + epsilon_alpha * i /
    (N - 1)). By default 0 with `noisy`."""
    epsilon_alpha: Annotated[float, Field(ge=0)] = 7.0
    """How steeply that ladder falls."""
    epsilon_decay_steps: Whole = 10_000
    """Steps over which exploration falls from 1 to that ladder."""
    burn_in: Whole = 10
    """Rows that a recurrent network sees before those that it is trained on."""
    sequence_length: Count = 20
    """Rows of a sequence that are trained on."""
    sequence_stride: Count = 10
    """Rows from one sequence's start to the next; by default half of its length."""
    priority_max_share: Fraction = 0.9
    """A sequence's priority is this much of its largest error, and the rest of its mean error."""

    def completed(self) -> Self:
        stride = -(-self.sequence_length // 2)
        return self.with_defaults(sequence_stride=stride, epsilon=0 if self.noisy else self.epsilon)

    @model_validator(mode="after")
    def _trains_on_every_step(self) -> Self:
        if self.completed().sequence_stride > self.sequence_length:
            raise ValueError(
                f"algorithm.sequence_stride ({self.sequence_stride}) is above "
                f"algorithm.sequence_length ({self.sequence_length}), so steps would be skipped"
            )
        return self


class Prepared(NamedTuple):
    steps: Transitions | Sequences
    target_next: Tensor  # [..., A, Z] the target network's, at each bootstrap observation


S = TypeVar("S", bound=QSettings)


class QLearning(OffPolicy[S, Prepared]):
    can_recur = True
    recurrent_keys = (
        *OffPolicy.recurrent_keys,
        *("algorithm.burn_in", "algorithm.sequence_length", "algorithm.sequence_stride"),
        "algorithm.priority_max_share",
    )

    network: QNetwork

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        assert isinstance(spaces.action, DiscreteActions)
        self.actions, self.recurrent = spaces.action.counts[0], config.network.recurrent
        self.network = QNetwork(
            config,
            spaces.observation,
            self.actions,
            self.make_head,
            normalize_observations=self.settings.normalize_observations,
        )
        self.state_size = self.network.state_size
        if self.recurrent:
            s, self.batch_class = self.settings, SequenceBatch
            before = self.window.before + s.burn_in
            self.window = Window(before, s.sequence_length, s.n_step, s.sequence_stride)

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        if config.network.recurrent:
            settings = cls.read_settings(config)
            if config.replay.capacity < (rows := settings.burn_in + settings.sequence_length):
                raise ConfigError(
                    f"replay.capacity ({config.replay.capacity}) is below algorithm.burn_in + "
                    f"algorithm.sequence_length ({rows}), so no sequence fits"
                )
            config = config.with_section_defaults(
                actors={"chunk_length": 8 * settings.sequence_stride}, learner={"batch_size": 16}
            )
        return super().apply_defaults(config)

    @property
    def layout(self) -> Layout:
        state = {"state": Column("float32", (self.state_size,))} if self.recurrent else {}
        return self.layout_with({}, {"priority": Column("float32"), **state})

    @abstractmethod
    def make_head(self, features: int) -> nn.Module: ...

    @abstractmethod
    def q_values(self, estimates: Tensor) -> Tensor:
        """[..., Z] -> [...] expected returns, in reward units."""

    @abstractmethod
    def losses(self, features: Tensor, a_t: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's loss, and the [..., Z] estimate that it was taken of."""

    def action_head(self, features: int, size: int) -> ActionHead:
        hidden, shape, s = self.config.network.head_hidden, (self.actions, size), self.settings
        return ActionHead(features, hidden, shape, dueling=s.dueling, noisy=s.noisy)

    def estimate(self, network: QNetwork, features: Tensor, rng: Rng) -> Tensor:
        """[..., features] -> [..., A, Z]."""
        return network.head(features, rng)

    def target_estimate(self, target: QNetwork, features: Tensor) -> Tensor:
        return self.estimate(target, features, self.rng)

    def epsilons(self, exploration: Exploration) -> np.ndarray:
        settings = self.settings
        ladder = settings.epsilon ** (1 + settings.epsilon_alpha * exploration.rank)
        return exploration.falling_to(ladder, settings.epsilon_decay_steps)

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        (features, state), rng = self.network.step(*inputs), exploration.rng
        estimates = self.estimate(self.network, features, RowRng(rng.bit_generator))
        allowed = observation_ops.allowed(inputs.observation, self.spaces.observation)
        q, envs = _masked(self.q_values(estimates), allowed).numpy(), np.arange(len(state))
        best, explores = q.argmax(axis=1), rng.random(len(q)) < self.epsilons(exploration)
        if allowed is None:
            action = np.where(explores, rng.integers(self.actions, size=len(q)), best)
        else:
            action = np.where(explores, (rng.random(q.shape) + allowed.numpy()).argmax(1), best)
        extras = {"taken": estimates.numpy()[envs, action], "best": estimates.numpy()[envs, best]}
        state = self.network.with_action(state, torch.from_numpy(action))
        return Decision(action, q[envs, best], extras, state.numpy())

    def greedy(self, inputs: PolicyInput) -> Greedy:
        features, state = self.network.step(*inputs)
        q = self.q_values(self.estimate(self.network, features, None))
        q = _masked(q, observation_ops.allowed(inputs.observation, self.spaces.observation))
        action = q.argmax(1)
        return Greedy(action, q.amax(1), self.network.with_action(state, action))

    def describe_items(self, rows: Columns) -> Columns:
        if not self.recurrent:
            return super().describe_items(rows)
        window, settings = self.window, self.settings
        counts = torch.from_numpy(is_step(rows["flags"][:, window.before : -window.after]))
        errors, counts = (
            x.unfold(1, window.trained, window.stride) for x in (self.row_errors(rows), counts)
        )
        return {
            "steps": window.item_steps(rows["flags"]),
            "priority": mixed_priority(errors, counts, settings.priority_max_share).numpy(),
            "state": window.at_items(rows["state"], -settings.burn_in),
        }

    def sequences(self, batch: SequenceBatch) -> Sequences:
        settings, stack, t = self.settings, self.config.env.frame_stack, self.window.before
        reward, flags, action = (x[:, stack - 1 :] for x in batch[2:5])
        observation = stack_from(batch.observation, batch.flags, stack)
        trained = slice(t, t + self.window.trained)
        counts = (batch.flags[:, trained] & FINAL) == 0
        return Sequences(
            batch.weight[:, None],
            Inputs(observation, reward, (flags & FIRST) != 0, action),
            batch.state,
            batch.action[:, trained],
            self.returns(batch.reward[:, t:], batch.flags[:, t:]),
            counts,
            self.group.mean(counts.sum().float()),
            settings.burn_in,
            settings.priority_max_share,
        )

    def prepare(self, batch: Any, target: QNetwork) -> Prepared:
        steps = self.sequences(batch) if self.recurrent else self.transitions(batch)
        return Prepared(steps, self.target_estimate(target, steps.next_features(target)))

    def loss(self, prepared: Prepared) -> Loss:
        steps, target_next = prepared
        features, following = steps.features(self.network, with_next=self.settings.double)
        with torch.no_grad():
            chooser = target_next
            if following is not None:
                chooser = self.estimate(self.network, following, self.rng)
            q_next = _masked(self.q_values(chooser), steps.next_allowed(self.spaces.observation))
            bootstrap = of_action(target_next, q_next.argmax(-1))
            target = self.target(steps.returns, bootstrap)
        losses, taken = self.losses(features, steps.a_t, target)
        statistics = {"mean_q": steps.mean(self.q_values(taken.detach()))}
        priorities = steps.priorities(self.errors(taken.detach(), target))
        total = steps.mean(steps.weight * losses)
        return Loss(total, statistics, priorities, steps.measure(self.network))


def _masked(q: Tensor, allowed: Tensor | None) -> Tensor:
    return q if allowed is None else q.masked_fill(~allowed, -torch.inf)


def of_action(estimates: Tensor, action: Tensor) -> Tensor:
    """[..., A, Z] and [...] -> [..., Z]."""
    index = action.long()[..., None, None].expand(*action.shape, 1, estimates.shape[-1])
    return estimates.gather(-2, index).squeeze(-2)
