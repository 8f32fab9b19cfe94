"""What IMPALA, APPO, PPO and A3C share: the actor-critic network, acting, and rollouts."""

from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from apex_zmq.algorithms.base import (
    Algorithm,
    Decision,
    Exploration,
    Greedy,
    Loss,
    PolicyInput,
    UpdateContext,
    Updates,
)
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.learner_group import LearnerGroup
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.algorithms.settings import Settings
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction, Positive, Whole
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column, FlowName, Layout, Window
from apex_zmq.experience.rows import FINAL, FIRST, Columns
from apex_zmq.networks.actor_critic import ActorCritic, Outputs
from apex_zmq.networks.stacking import stack_from
from apex_zmq.spaces.spaces import Spaces


class PolicyGradientSettings(Settings):
    max_grad_norm: Positive | None = 1.0
    unroll_length: Count = 20
    """Consecutive steps of one environment that are trained on together (n_steps).
    An LSTM's gradient reaches this far."""
    trace_lambda: Fraction = 0.95
    """GAE's lambda (gae_lambda), and V-trace's. Lower values trust the value estimates more."""
    value_cost: Annotated[float, Field(ge=0)] = 0.5
    """The weight of half the squared value error (twice vf_coef)."""
    entropy_cost: Schedule = 0.01
    """A schedule: the weight of the policy's entropy (ent_coef)."""
    normalize_returns: bool = False
    """The value is learnt, and advantages are measured, in running deviations of the return
    (PopArt; van Hasselt et al., 2016). Use it when returns are far from 1 in size. It is on by
    default with `data.datasets`, since a large value loss would drown the cloning."""
    normalize_advantages: bool = False
    """Advantages are scaled to mean 0 and deviation 1 in each batch."""
    separate_value_network: bool = False
    """The value has a torso and an LSTM of its own, so its gradients never reach the policy's.
    It always has with `network.critic_only`."""
    max_policy_lag: Whole = 100
    """What an actor made with weights more updates old than this is dropped, and counted."""


class Rollouts(NamedTuple):
    """B unrolls of T steps, ready for the network."""

    observation: Tensor  # [B, T + 1, ...] stacked
    first: Tensor  # [B, T + 1] bool
    state: Tensor  # [B, S]
    reward: Tensor  # [B, T + 1]
    flags: Tensor  # [B, T + 1]
    action: Tensor  # [B, T, ...]
    log_prob: Tensor  # [B, T]
    weight: Tensor  # [B, T] 1 for a step, and 0 for a final observation


S = TypeVar("S", bound=PolicyGradientSettings)


class PolicyGradient(Algorithm[S]):
    settings_class: ClassVar[Any] = PolicyGradientSettings
    flow: ClassVar[FlowName] = "queue"
    action_kinds = ("Discrete", "MultiDiscrete", "Box", "Mixed")
    can_recur = has_critic = True
    network: ActorCritic

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        settings, length = self.settings, self.settings.unroll_length
        self.window = Window(config.env.frame_stack - 1, trained=length, after=1, stride=length)
        self.updates = Updates(max_policy_lag=settings.max_policy_lag)
        if settings.normalize_advantages and self.batch_unrolls * length == 1:
            raise ConfigError("algorithm.normalize_advantages: a batch of one step would give 0")
        self.network = ActorCritic(
            config,
            spaces,
            normalize_observations=settings.normalize_observations,
            normalize_returns=settings.normalize_returns,
            separate_value=settings.separate_value_network or bool(config.network.critic_only),
        )
        self.distribution = self.network.distribution
        self.state_size = self.network.state_size

    @property
    def batch_unrolls(self) -> int:
        return self.config.learner.batch_size

    @classmethod
    def read_settings(cls, config: Config) -> S:
        settings = super().read_settings(config)
        return settings.with_defaults(normalize_returns=True) if config.data.datasets else settings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        length = cls.read_settings(config).unroll_length
        config = config.with_section_defaults(
            actors={"chunk_length": length}, learner={"batch_size": 16}
        )
        return config.with_section_defaults(replay={"capacity": config.learner.batch_size * length})

    @property
    def layout(self) -> Layout:
        items = {"version": Column("int64"), "state": Column("float32", (self.state_size,))}
        return self.layout_with({"log_prob": Column("float32")}, items)

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        policy, _, state = self.outputs(inputs)
        action = self.distribution.choose(policy, exploration.rng)
        extras = {"log_prob": self.distribution.log_prob(policy, action), "policy": policy}
        return Decision(action, extras, state, exploration.memory)

    def greedy(self, inputs: PolicyInput) -> Greedy:
        policy, value, state = self.outputs(inputs)
        return Greedy(
            self.distribution.choose(policy, None), value / self.settings.reward_scale, state
        )

    def outputs(self, inputs: PolicyInput) -> Outputs:
        """Returns the policy, value and next recurrent state for one step of E environments."""
        first = inputs.state.new_zeros(inputs.state.shape[0], 1, dtype=torch.bool)
        policy, value, state = self.network(inputs.observation[:, None], first, inputs.state)
        return Outputs(policy[:, 0], value[:, 0], state)

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        items = {name: self.window.at_items(rows[name]) for name in ("version", "state")}
        return {"steps": self.window.item_steps(rows["flags"]), **items}

    def correct_rows(self, rows: Columns, action: np.ndarray) -> Columns:
        """Treats an executed action as one that the actor's policy had drawn itself."""
        log_prob = self.distribution.log_prob(*map(torch.from_numpy, (rows["policy"], action)))
        return {"action": action, "log_prob": log_prob.numpy()}

    def prepare(self, batch: Any) -> Any:
        t = self.window.before
        reward, flags = batch.reward[:, t:], batch.flags[:, t:]
        return Rollouts(
            stack_from(batch.observation, batch.flags, self.config.env.frame_stack),
            (flags & FIRST) != 0,
            batch.state,
            self.settings.reward_scale
            * (reward.clamp(-1, 1) if self.settings.clip_rewards else reward),
            flags,
            batch.action[:, t:-1],
            batch.log_prob[:, t:-1],
            ((flags[:, :-1] & FINAL) == 0).float(),
        )

    def scaled(
        self, advantage: Tensor, weight: Tensor, source: ActorCritic, group: LearnerGroup
    ) -> Tensor:
        """Scales the advantages: with `normalize_advantages`, to mean 0 and deviation 1.

        Otherwise they are divided by the running deviation of the returns that `source` keeps.
        """
        if not self.settings.normalize_advantages:
            return advantage / source.return_std
        has_several = group.mean(weight.sum()) * group.size > 1.5  # a lone step would become 0
        advantage = advantage - has_several * group.mean(step_mean(advantage, weight, group))
        variance = group.mean(step_mean(advantage**2, weight, group))
        return advantage / (variance.sqrt() + 1e-8)

    def actor_critic_loss(
        self,
        rollouts: Rollouts,
        outputs: Outputs,
        objective: Tensor,
        target: Tensor,
        context: UpdateContext,
        **statistics: Tensor,
    ) -> Loss:
        """Adds the value loss and the entropy to a policy's [B, T] objective.

        loss = mean of -objective + value_cost ((V - target) / sigma)^2 / 2 - entropy_cost entropy

        sigma is the returns' running deviation with `normalize_returns`, and otherwise 1.
        """
        weight, length = rollouts.weight, rollouts.weight.shape[1]
        policy, value = outputs.policy[:, :length], outputs.value[:, :length]
        means = step_means(
            weight,
            context.group,
            policy_loss=-objective,
            value_loss=((value - target) / self.network.return_std) ** 2 / 2,
            entropy=self.distribution.entropy(policy),
            mean_value=value.detach() / self.settings.reward_scale,
            **statistics,
        )
        total = means["policy_loss"] + self.settings.value_cost * means["value_loss"]
        total = total - context.schedule["entropy_cost"] * means["entropy"]
        note_values(value, target, weight)
        moments = self.network.measure(rollouts.observation[:, :length], target, weight)
        return Loss(total, means, moments=moments)


def step_means(weight: Tensor, group: LearnerGroup, **terms: Tensor) -> dict[str, Tensor]:
    """Averages each [B, T] term over the steps that have the weight 1."""
    means = step_mean(torch.stack([*terms.values()]), weight, group)
    return dict(zip(terms, means.unbind(), strict=True))


def step_mean(values: Tensor, weight: Tensor, group: LearnerGroup) -> Tensor:
    """Averages [..., B, T] values over the valid steps, which are counted across all learners."""
    return (values * weight).sum((-2, -1)) / group.mean(weight.sum()).clamp(min=1)
