"""What IMPALA, APPO and A3C share: acting, unrolls, and the loss around a policy's objective."""

from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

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
    Prepared,
    Settings,
    Updates,
)
from apex_zmq.algorithms.returns import Estimates, v_trace
from apex_zmq.algorithms.schedules import Schedule, value_at
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction, Positive, Whole
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column, Flow, Layout, Window
from apex_zmq.experience.rows import FINAL, FIRST, Columns
from apex_zmq.networks.actor_critic import ActorCritic, Outputs
from apex_zmq.networks.stacking import stack_from


class PolicyGradientSettings(Settings):
    max_grad_norm: Positive | None = 1.0
    unroll_length: Count = 20
    """Rows of one environment that are trained on together. An LSTM's gradient reaches this far."""
    trace_lambda: Fraction = 0.95
    """V-trace's and GAE's lambda. Lower values trust the value estimates more."""
    value_cost: Annotated[float, Field(ge=0)] = 0.5
    """The weight of half the squared value error."""
    entropy_cost: Schedule = 0.01
    """A schedule: the weight of the policy's entropy."""
    normalize_returns: bool = False
    """The value is learnt, and advantages are measured, in running deviations of the return
    (PopArt; van Hasselt et al., 2016). Use it when returns are far from 1 in size."""
    normalize_advantages: bool = False
    """To mean 0 and deviation 1 in each batch."""
    max_policy_lag: Whole = 100
    """What an actor made with weights more updates old than this is dropped, and counted."""


class Unrolls(NamedTuple):
    """B windows: the rows that fill the first frame stack, T trained rows, and one to bootstrap."""

    observation: Tensor  # [B, rows, ...] unstacked
    reward: Tensor  # [B, rows]
    flags: Tensor  # [B, rows]
    action: Tensor  # [B, rows, ...]
    log_prob: Tensor  # [B, rows] of the action, when it was taken
    state: Tensor  # [B, S] recurrent, before the first trained row


class Rollouts(NamedTuple):
    """Unrolls, ready for the network."""

    observation: Tensor  # [B, T + 1, ...] stacked
    first: Tensor  # [B, T + 1] bool
    state: Tensor  # [B, S]
    reward: Tensor  # [B, T + 1]
    flags: Tensor  # [B, T + 1]
    action: Tensor  # [B, T, ...]
    log_prob: Tensor  # [B, T]
    weight: Tensor  # [B, T] 1 for a step, and 0 for a final observation


S = TypeVar("S", bound=PolicyGradientSettings)


class PolicyGradient(Algorithm[S, Prepared]):
    batch_class: Any = Unrolls
    flow: ClassVar[Flow] = "queue"
    action_kinds = ("Discrete", "MultiDiscrete", "Box")
    can_recur = True
    unused_keys: ClassVar[tuple[str, ...]] = (
        "replay.warmup_steps",
        "replay.samples_per_step",
        "replay.alpha",
        "replay.beta",
        "learner.loaders",
    )

    network: ActorCritic

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        settings, length = self.settings, self.settings.unroll_length
        self.window = Window(config.env.frame_stack - 1, trained=length, after=1, stride=length)
        self.updates = Updates(max_policy_lag=settings.max_policy_lag)
        unrolls = config.actors.envs if self.flow == "lockstep" else config.learner.batch_size
        self._check_batch(unrolls * length)
        self.network = ActorCritic(
            config,
            spaces,
            normalize_observations=settings.normalize_observations,
            normalize_returns=settings.normalize_returns,
        )
        self.distribution = self.network.distribution
        self.state_size = 2 * config.network.lstm_size if config.network.recurrent else 0

    def _check_batch(self, steps: int) -> None:
        limit = self.config.stop.env_steps
        if limit is not None and limit <= steps:
            raise ConfigError(
                f"stop.env_steps ({limit}) is not above one batch ({steps} steps), so the run "
                "would end before its first update"
            )
        if self.settings.normalize_advantages and steps == 1:
            raise ConfigError("algorithm.normalize_advantages: a batch of one step would give 0")

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        length = cls.read_settings(config).unroll_length
        config = config.with_section_defaults(
            actors={"chunk_length": length, "poll_seconds": 0.02},
            learner={"batch_size": 16, "publish_seconds": 0.02},
        )
        return config.with_section_defaults(replay={"capacity": config.learner.batch_size * length})

    @property
    def layout(self) -> Layout:
        items = {"version": Column("int64"), "state": Column("float32", (self.state_size,))}
        return self.layout_with({"log_prob": Column("float32")}, items)

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        policy, value, state = self._see(inputs)
        action = self.distribution.choose(policy, exploration.rng)
        extras = {"log_prob": self.distribution.log_prob(policy, action).numpy()}
        return Decision(action.numpy(), value.numpy(), extras, state.numpy())

    def greedy(self, inputs: PolicyInput) -> Greedy:
        policy, value, state = self._see(inputs)
        return Greedy(self.distribution.choose(policy, None), value, state)

    def _see(self, inputs: PolicyInput) -> Outputs:
        first = torch.zeros(inputs.state.shape[0], 1, dtype=torch.bool)
        policy, value, state = self.network(inputs.observation[:, None], first, inputs.state)
        return Outputs(policy[:, 0], value[:, 0], state)

    def describe_items(self, rows: Columns) -> Columns:
        items = {name: self.window.at_items(rows[name]) for name in ("version", "state")}
        return {"steps": self.window.item_steps(rows["flags"]), **items}

    def rollouts(self, batch: Unrolls) -> Rollouts:
        t = self.window.before
        reward, flags = batch.reward[:, t:], batch.flags[:, t:]
        return Rollouts(
            stack_from(batch.observation, batch.flags, self.config.env.frame_stack),
            (flags & FIRST) != 0,
            batch.state,
            reward.clamp(-1, 1) if self.settings.clip_rewards else reward,
            flags,
            batch.action[:, t:-1],
            batch.log_prob[:, t:-1],
            ((flags[:, :-1] & FINAL) == 0).float(),
        )

    def estimate(
        self, rollouts: Rollouts, value: Tensor, log_ratio: Tensor, source: ActorCritic
    ) -> Estimates:
        """V-trace on the values from `source`, with advantages scaled as the settings ask."""
        settings = self.settings
        target, advantage = v_trace(
            value.detach(),
            rollouts.reward,
            rollouts.flags,
            log_ratio.detach(),
            settings.gamma,
            settings.trace_lambda,
        )
        if not settings.normalize_advantages:
            return Estimates(target, advantage / source.return_std)
        advantage = advantage - self.group.mean(self._mean(advantage, rollouts.weight))
        variance = self.group.mean(self._mean(advantage**2, rollouts.weight))
        return Estimates(target, advantage / (variance.sqrt() + 1e-8))

    def total_loss(
        self,
        rollouts: Rollouts,
        outputs: Outputs,
        objective: Tensor,
        target: Tensor,
        **more: Tensor,
    ) -> Loss:
        """Maximises the [B, T] `objective` and the entropy, and moves the values to `target`."""
        weight, settings = rollouts.weight, self.settings
        policy, value = outputs.policy[:, : weight.shape[1]], outputs.value[:, : weight.shape[1]]
        terms = {
            "policy_loss": -objective,
            "value_loss": ((value - target) / self.network.return_std) ** 2 / 2,
            "entropy": self.distribution.entropy(policy),
            "mean_value": value.detach(),
            **more,
        }
        means = self._mean(torch.stack([*terms.values()]), weight)
        entropy_cost = value_at(settings.entropy_cost, self.env_steps)
        total = means[0] + settings.value_cost * means[1] - entropy_cost * means[2]
        measured = self.network.measure(rollouts.observation[:, :-1], target, weight)
        return Loss(total, dict(zip(terms, means.detach(), strict=True)), measured=measured)

    def _mean(self, values: Tensor, weight: Tensor) -> Tensor:
        """[..., B, T] -> [...], over the steps. The team's mean of it is that over all theirs."""
        return (values * weight).sum((-2, -1)) / self.group.mean(weight.sum()).clamp(min=1)
