"""Soft actor-critic with categorical critics, which finds a task's scales as it trains.

    policy            a = tanh(mean(s) + std(s) noise)
    target            m = the lowest target critic's distribution at (s', a' ~ pi), with its
                      atoms z moved to R / unit + gamma^n (z - alpha log pi(a'|s')), and projected
                      back onto z
    critic loss       mean of w sum_i cross-entropy(m, p[i](s, a)), with the importance weight w
    policy loss       mean of alpha log pi(a|s) - min_i Q[i](s, a), a ~ pi
    temperature loss  -log alpha (mean of log pi(a|s) + target entropy)
    priority          sum_i cross-entropy(m, p[i](s, a))

The critics, the scaled rewards and the normalized layers follow SimbaV2 (Lee et al., 2025).
With demonstrations it is RLPD (Ball et al., 2023), and its policy loss gains `critics.imitation`.

Departures from it:
- `TaskScales` measures the reward unit, n, gamma, and how long and wide the actors' noise is.
- The reward unit follows the largest target, not the deviation of the actors' returns.
- Returns have n steps, and get the entropy bonus only at their bootstrap.
- The layers are plain dense ones. The policy trains on every second transition of a batch.
- Greedy actions come from a moving average of the policy's weights.
- A new transition gets the priority of critics that know nothing, so actors run only the policy.
"""

import math
from typing import Annotated, NamedTuple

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
    StoredBatch,
    UpdateContext,
    Updates,
)
from apex_zmq.algorithms.critics import imitation
from apex_zmq.algorithms.diagnosis import is_watching, note_values
from apex_zmq.algorithms.exploration import held_noise
from apex_zmq.algorithms.optimizers import Optimizer, move_towards
from apex_zmq.algorithms.returns import NStep, n_step, project
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.algorithms.transitions import transition_window
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.adaptive_sac import ATOMS, AdaptiveSacNetwork
from apex_zmq.networks.stacking import stack_at
from apex_zmq.networks.task_scales import MOST_VALUE
from apex_zmq.spaces.spaces import Spaces

_AVERAGED_UPDATES = 300  # of the policy, for greedy actions
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over [0, 1)


class AdaptiveSacSettings(OffPolicySettings):
    gamma: Fraction = 0.999
    """The highest discount. Online and without hindsight, the one in use starts lower, and rises
    with the updates."""
    learning_rate: Schedule = 1e-3
    normalize_observations: bool = True
    n_step: Count = 6
    target_every_updates: Count = 4
    target_update_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    critics: Count = 2
    """The number of critics. The lowest of their values is the bootstrap (Fujimoto et al.,
    2018)."""
    target_entropy: float = -1.0
    """The temperature is tuned so that the policy has this entropy for each part of the action."""


class Windows(NamedTuple):
    """B transitions, each with the N steps that follow it. An update chooses how many it uses."""

    weight: Tensor  # [B] importance weights
    s_t: Tensor  # [B, ...] stacked
    a_t: Tensor  # [B, ...]
    reward: Tensor  # [B, N], and 0 after the episode's end
    steps: Tensor  # [B] until that end, at most N
    is_terminated: Tensor  # [B] 1 if the episode terminates there, and otherwise 0
    observation: Tensor  # [B, rows, ...] unstacked
    flags: Tensor  # [B, rows]


class AdaptiveSac(Algorithm[AdaptiveSacSettings]):
    settings_class = AdaptiveSacSettings
    action_kinds = ("Box",)
    has_critic = True
    unused_keys = ("algorithm.reward_scale",)

    network: AdaptiveSacNetwork

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        s, self._size = self.settings, spaces.action.floats
        self.network = AdaptiveSacNetwork(
            config, spaces, s.critics, s.n_step, s.normalize_observations
        )
        self.window = transition_window(config.env.frame_stack, s)
        self.updates = Updates(
            target_every=s.target_every_updates, target_rate=s.target_update_rate
        )
        self.exploration_size = 1 + self._size
        # A short horizon guides exploration. Hindsight and a dataset bring distant rewards unasked.
        self._grows_horizon = not (config.replay.hindsight or self.is_offline())

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        return super().apply_defaults(config).with_section_defaults(replay={"alpha": 0})

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        network, scales = self.network, self.network.scales
        observation = network.normalize(inputs.observation)
        explores = exploration.scale[:, None]  # 0 asks for a plain draw from the policy
        longest = (explores * scales.longest_hold).clamp(min=1)
        noise, memory = held_noise(exploration.memory, longest, exploration.rng)
        action, _ = network.policy.sample(observation, noise, explores * scales.least_noise)
        return Decision(action, {}, inputs.state, memory)

    def greedy(self, inputs: PolicyInput) -> Greedy:
        network, critics = self.network, self.network.critics
        observation = network.normalize(inputs.observation)
        action = network.average(observation)
        value = critics.values(critics(critics.torso(observation), action)).mean(0)
        return Greedy(action, value * network.scales.reward_unit, inputs.state)

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        steps, unknown = self.window.item_steps(rows["flags"]), math.log(ATOMS)
        priority = np.full(steps.shape, self.settings.critics * unknown, np.float32)
        return {"steps": steps, "priority": priority}

    def prepare(self, batch: StoredBatch) -> Windows:
        stack = self.config.env.frame_stack
        reward = batch.reward[:, stack:]
        reward = reward.clamp(-1, 1) if self.settings.clip_rewards else reward
        whole = n_step(reward, batch.flags[:, stack:], 1.0)
        is_counted = torch.arange(reward.shape[1], device=reward.device) < whole.steps[:, None]
        now = torch.full_like(whole.steps, stack - 1)
        s_t = stack_at(batch.observation, batch.flags, now, stack)
        ahead = (reward * is_counted, whole.steps, 1 - whole.discount)
        return Windows(
            batch.weight, s_t, batch.action[:, stack - 1], *ahead, batch.observation, batch.flags
        )

    def make_optimizers(self) -> dict[str, Optimizer]:
        network, settings = self.network, self.settings
        return {
            "critics": Optimizer(network.critics.parameters(), settings),
            "policy": Optimizer([*network.policy.parameters(), network.log_alpha], settings),
        }

    def update(self, batch: Windows, context: UpdateContext) -> Loss:
        network, critics, old = self.network, self.network.critics, context.target.critics
        scales, stack = network.scales, self.config.env.frame_stack
        with torch.no_grad():
            self._follow_observations(batch.s_t[::4], context)
            gamma = scales.discount(self.settings.gamma, grows=self._grows_horizon)
            returns = first_steps(batch, scales.return_steps, gamma)
            size = returns.reward.abs()
            largest = torch.stack([size, size / (1 - returns.discount)]).amax(1)
            scales.fit_rewards(*context.group.largest(largest))

            s_next = stack_at(batch.observation, batch.flags, returns.steps + (stack - 1), stack)
            s_t, s_next = network.normalize(batch.s_t), network.normalize(s_next)
            alpha, later = network.log_alpha.exp(), old.torso(s_next)
            a_next, log_prob = network.policy.sample(s_next, context.rng.normal(*batch.a_t.shape))
            bootstrap, value = lowest(old(later, a_next).softmax(-1), critics.atoms)
            reward = returns.reward / scales.reward_unit - returns.discount * alpha * log_prob
            moved = returns._replace(reward=reward).of(critics.atoms)
            target = project(moved, bootstrap, -MOST_VALUE, MOST_VALUE)
            target_value = reward.addcmul(returns.discount, value)
        features = critics.torso(s_t)
        logits = critics(features, batch.a_t)
        errors = -(target * logits.log_softmax(-1)).sum((0, 2))
        value_loss = (batch.weight * errors).mean()
        context.minimize(value_loss, "critics")

        s_t = s_t[::2]
        action, log_prob = network.policy.sample(s_t, context.rng.normal(len(s_t), self._size))
        q = critics.values(critics(features[::2], action, frozen=True)).min(0).values
        policy_loss, entropy = (alpha * log_prob - q).mean(), -log_prob.detach().mean()
        excess = entropy - self.settings.target_entropy * self._size
        halved = len(s_t) - (len(batch.a_t) - self.demonstrations + 1) // 2
        copying, shown = imitation(action, batch.a_t[::2], q, halved, context)
        context.minimize(policy_loss + copying + network.log_alpha * excess, "policy")
        network.rescale_weights()

        mean_q = target_value.mean() * scales.reward_unit
        statistics = {"value_loss": value_loss, "policy_loss": policy_loss, "mean_q": mean_q}
        statistics |= {"entropy": entropy, "temperature": alpha, "discount": gamma, **shown}
        if is_watching():
            note_values(critics.values(logits).mean(0), target_value)
        scales.fit_values(context.group.largest(target_value.abs().max()))
        scales.absorb(*context.group.mean(task_means(batch, features.detach(), later)))
        statistics |= {"return_steps": scales.return_steps, "reward_unit": scales.reward_unit}
        return Loss(value_loss + policy_loss, statistics, errors.detach())

    def update_target(self, target: AdaptiveSacNetwork) -> None:
        """Moves the critics' target, and the average of the policy."""
        network, every = self.network, self.settings.target_every_updates
        move_towards(target.critics, network.critics, self.updates.target_rate)
        move_towards(network.average, network.policy, min(every / _AVERAGED_UPDATES, 1))

    def begin_from_weights(self) -> None:
        self.network.scales.forget_rewards()

    def _follow_observations(self, observation: Tensor, context: UpdateContext) -> None:
        if self.settings.normalize_observations:
            self.absorb(self.network.measure_observations(observation), context)
            self.network.absorb_sizes(context.group.mean(self.network.measure_sizes(observation)))


def first_steps(batch: Windows, mean_steps: Tensor, gamma: Tensor) -> NStep:
    """Returns [B] n-step returns, whose n is `mean_steps` rounded up or down in proportion."""
    rows, most = batch.reward.shape
    rounding = torch.arange(rows, device=gamma.device) * _GOLDEN_RATIO % 1
    steps = (mean_steps + rounding).long().minimum(batch.steps)
    places = torch.arange(most, device=gamma.device)
    reward = (batch.reward * (places < steps[:, None])) @ gamma**places
    is_terminated = batch.is_terminated * (steps == batch.steps)
    return NStep(reward, gamma**steps * (1 - is_terminated), steps)


def lowest(probabilities: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
    """Of [critics, B, Z] distributions, returns the [B, Z] with the lowest mean, and that mean."""
    value, critic = (probabilities @ atoms).min(0)
    return probabilities.gather(0, critic[None, :, None].expand(1, -1, len(atoms)))[0], value


def task_means(batch: Windows, features: Tensor, later: Tensor) -> Tensor:
    """Returns the three means that `TaskScales.absorb` takes, from [B, F] features of s and s'."""
    spread = 2 * (features - features.mean(0)).square().mean()
    change = (features - later).square().mean() / spread.clamp(min=1e-12)
    terminations = (batch.is_terminated * (batch.steps == 1)).mean()
    return torch.stack([change, terminations, (batch.reward[:, 0] > 0).float().mean()])
