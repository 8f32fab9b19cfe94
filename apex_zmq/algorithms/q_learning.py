"""What the Q-learning algorithms share: the network, acting, and the actors' initial priorities.

Each algorithm's file has its own target, loss and priority. Double, dueling, noisy, n-step and
recurrent are switches that work for all of them. So are demonstrations, as in Ape-X DQfD (Pohlen et
al., 2018) and R2D3 (Paine et al., 2019), on whose steps the loss gains a term:

    imitation_cost (max_a (Q(s, a) + margin [a is not a_shown]) - Q(s, a_shown))
"""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from apex_zmq.algorithms.base import (
    Algorithm,
    Decision,
    Exploration,
    Greedy,
    Loss,
    PolicyInput,
    StoredBatch,
    UpdateContext,
    Updates,
)
from apex_zmq.algorithms.exploration import (
    chance_of_a_repeat,
    epsilon_greedy,
    repeat_random_actions,
)
from apex_zmq.algorithms.returns import NStep
from apex_zmq.algorithms.schedules import decayed
from apex_zmq.algorithms.sequences import Sequences, mixed_priority, to_sequences
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.algorithms.transitions import (
    Transitions,
    acted_estimates,
    to_transitions,
    transition_window,
)
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction, Whole
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.experience.rows import Columns, is_step
from apex_zmq.networks import observation_ops
from apex_zmq.networks.heads import ActionHead
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.spaces.actions import DiscreteActions
from apex_zmq.spaces.spaces import Spaces

Steps = Transitions | Sequences

_MARGIN = 0.1  # in scaled rewards


class QSettings(OffPolicySettings):
    double: bool = True
    """The online network picks the bootstrap action, and the target network values it."""
    dueling: bool = True
    """The head adds a state's value to each action's advantage."""
    noisy: bool = False
    """The head's weights carry learnt noise (Fortunato et al., 2018). Each environment gets its own
    at every step, and evaluation uses none."""
    epsilon: Fraction = 0.4
    """Environment i of the run's N explores with epsilon^(1 + epsilon_alpha * i /
    (N - 1)). By default 0 with `noisy`."""
    epsilon_alpha: Annotated[float, Field(ge=0)] = 7.0
    """How steeply epsilon falls from the first environment to the last."""
    epsilon_decay_steps: Whole = 10_000
    """Steps over which exploration falls from 1 to those values."""
    repeat_random_actions: bool = False
    """A random action is repeated for a random, heavy-tailed number of steps (Dabney et al., 2021).
    That finds rewards which need a long push in one direction. Epsilon is still the share of
    actions that are random."""
    burn_in: Whole = 10
    """Rows that a recurrent network sees before those that it is trained on."""
    sequence_length: Count = 20
    """Rows of a sequence that are trained on."""
    sequence_stride: Count = 10
    """Rows from one sequence's start to the next; by default half of its length."""
    priority_max_share: Fraction = 0.9
    """A sequence's priority is this much of its largest error, and the rest of its mean error."""

    exploration_decays: ClassVar[tuple[str, ...]] = ("epsilon_decay_steps",)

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


class Forward(NamedTuple):
    """The forward passes of one update. Only `features` has a gradient."""

    features: Tensor  # [..., F] the online network's, at s[t]
    target_next: Tensor  # [..., A, Z] the target network's estimates, at s[t + n]
    q_next: Tensor  # [..., A] the online network's values there; without `double`, the target's
    allowed_next: Tensor | None  # [..., A] the action mask there


S = TypeVar("S", bound=QSettings)


class QLearning(Algorithm[S]):
    """The base of Q-learning. Its head gives Z numbers for each action, called an estimate.

    Z is 1 for a plain value, and otherwise the number of atoms or quantiles.
    """

    settings_class: ClassVar[Any] = QSettings
    can_recur = True
    recurrent_keys = (
        *Algorithm.recurrent_keys,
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
        self.state_size, self.sees_reward = self.network.state_size, self.recurrent
        self.exploration_size = 2 * self.settings.repeat_random_actions
        self.updates = Updates(
            target_every=self.settings.target_every_updates,
            target_rate=self.settings.target_update_rate,
        )
        self.window = transition_window(config.env.frame_stack, self.settings)
        if self.recurrent:
            s = self.settings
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
        """Returns the expected return of [..., Z] estimates, in reward units."""

    @abstractmethod
    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        """Returns what the taken action's estimate should be, given the estimate n steps on."""

    @abstractmethod
    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        """Returns how far each step's estimate is from its target. Priorities are made of these."""

    @abstractmethod
    def loss(self, batch: Steps, context: UpdateContext) -> Loss: ...

    def action_head(self, features: int, size: int) -> ActionHead:
        """Returns a head with `size` outputs for each action, dueling and noisy as configured."""
        hidden, shape, s = self.config.network.head_hidden, (self.actions, size), self.settings
        return ActionHead(features, hidden, shape, dueling=s.dueling, noisy=s.noisy)

    def estimate(self, network: QNetwork, features: Tensor, rng: Noise | None) -> Tensor:
        """Returns the [..., A, Z] estimates for [..., F] features."""
        return network.head(features, rng)

    def target_estimate(self, target: QNetwork, features: Tensor, rng: Noise) -> Tensor:
        return self.estimate(target, features, rng)

    def exploration_scale(self, rank: np.ndarray, env_steps: int) -> np.ndarray:
        """Returns each environment's epsilon (Horgan et al., 2018, section 4.1)."""
        s = self.settings
        final = s.epsilon ** (1 + s.epsilon_alpha * rank)
        epsilon = decayed(final, env_steps, s.epsilon_decay_steps)
        return chance_of_a_repeat(epsilon) if s.repeat_random_actions else epsilon

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        (features, state), (rng, epsilon, memory) = self.network.step(*inputs), exploration
        estimates = self.estimate(self.network, features, rng)
        allowed = observation_ops.allowed(inputs.observation, self.spaces.observation)
        best = masked(self.q_values(estimates), allowed).argmax(1)
        action, explores = epsilon_greedy(best, allowed, self.actions, epsilon, rng)
        if self.settings.repeat_random_actions:
            action, memory = repeat_random_actions(action, explores, allowed, memory, rng)
        extras = {"taken": of_action(estimates, action), "best": of_action(estimates, best)}
        return Decision(action, extras, self.network.with_action(state, action), memory)

    def action_values(self, inputs: PolicyInput) -> tuple[Tensor, Tensor]:
        """Returns the [E, A] action values, with -inf for masked actions, and the recurrent state.

        That state lacks the chosen action, which `network.with_action` adds.
        """
        features, state = self.network.step(*inputs)
        q = self.q_values(self.estimate(self.network, features, None)) / self.settings.reward_scale
        allowed = observation_ops.allowed(inputs.observation, self.spaces.observation)
        return masked(q, allowed), state

    def greedy(self, inputs: PolicyInput) -> Greedy:
        q, state = self.action_values(inputs)
        action = q.argmax(1)
        return Greedy(action, q.amax(1), self.network.with_action(state, action))

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        window, settings = self.window, self.settings
        taken, returns, bootstrap = acted_estimates(rows, window, settings)
        errors = self.errors(taken, self.target(returns, bootstrap))
        items = {"steps": window.item_steps(rows["flags"])}
        if self.recurrent:
            counts = torch.from_numpy(is_step(rows["flags"][:, window.before : -window.after]))
            errors, counts = (x.unfold(1, window.trained, window.stride) for x in (errors, counts))
            errors = mixed_priority(errors, counts, settings.priority_max_share)
            items["state"] = window.at_items(rows["state"], -settings.burn_in)
        return {**items, "priority": errors.numpy()}

    def correct_state(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self.network.with_action(torch.from_numpy(state), torch.from_numpy(action)).numpy()

    def prepare(self, batch: StoredBatch) -> Steps:
        s, stack = self.settings, self.config.env.frame_stack
        if self.recurrent:
            return to_sequences(batch, stack, self.window, s, s.priority_max_share)
        return to_transitions(batch, stack, s)

    def begin_batch(self, batch: Steps, context: UpdateContext) -> Steps:
        if isinstance(batch, Transitions):
            return batch
        return batch._replace(steps=context.group.mean(batch.steps.sum()))

    def update(self, batch: Steps, context: UpdateContext) -> Loss:
        loss = self.loss(batch, context)
        if self.demonstrations:
            shown = batch.last(self.demonstrations)
            estimates = self.estimate(self.network, shown.encode(self.network), context.rng)
            q = masked(self.q_values(estimates), shown.allowed(self.spaces.observation))
            imitation = shown.mean(self.imitation_losses(q, shown.a_t))
            total = loss.total + context.schedule["imitation_cost"] * imitation
            statistics = {**loss.statistics, "imitation_loss": imitation}
            loss = loss._replace(total=total, statistics=statistics)
        return self.descend(loss, context)

    def imitation_losses(self, q: Tensor, a_t: Tensor) -> Tensor:
        """Returns each demonstrated step's margin loss, from its [..., A] values."""
        is_shown = a_t[..., None] == torch.arange(self.actions, device=q.device)
        return (q + _MARGIN * ~is_shown).amax(-1) - shown_value(q, a_t)

    def forward(self, batch: Steps, context: UpdateContext) -> Forward:
        """Runs the target network at s[t + n], and the online one at s[t] and s[t + n]."""
        double, rng = self.settings.double, context.rng
        features = batch.features(self.network, context.target, double=double)
        with torch.no_grad():
            target_next = self.target_estimate(context.target, features.target_next, rng)
            chooser = (
                self.estimate(self.network, features.online_next, rng) if double else target_next
            )
            allowed = batch.next_allowed(self.spaces.observation)
            return Forward(features.online, target_next, self.q_values(chooser), allowed)

    def weighted_loss(self, batch: Steps, losses: Tensor, taken: Tensor, errors: Tensor) -> Loss:
        """Averages the steps' losses with their importance weights, and adds the priorities."""
        total, priorities = batch.mean(batch.weight * losses), batch.priorities(errors)
        return Loss(total, self.statistics(batch, taken), priorities, batch.moments(self.network))

    def statistics(self, batch: Steps, taken: Tensor) -> dict[str, Tensor]:
        return {"mean_q": batch.mean(self.q_values(taken.detach())) / self.settings.reward_scale}


def double_q(forward: Forward) -> Tensor:
    """Returns the bootstrap of double Q-learning (van Hasselt et al., 2016).

    Q_target(s', argmax over allowed a of Q_online(s', a))
    """
    return of_action(forward.target_next, masked(forward.q_next, forward.allowed_next).argmax(-1))


def masked(q: Tensor, allowed: Tensor | None) -> Tensor:
    """Returns the [..., A] values with -inf for the actions that are not allowed."""
    return q if allowed is None else q.masked_fill(~allowed, -torch.inf)


def shown_value(q: Tensor, action: Tensor) -> Tensor:
    """Returns the [...] actions' values. At a final observation, the action may be masked."""
    return of_action(q[..., None], action).squeeze(-1).nan_to_num(neginf=0)


def of_action(estimates: Tensor, action: Tensor) -> Tensor:
    """Returns the [..., Z] estimates of the [...] actions, out of [..., A, Z]."""
    index = action.long()[..., None, None].expand(*action.shape, 1, estimates.shape[-1])
    return estimates.gather(-2, index).squeeze(-2)
