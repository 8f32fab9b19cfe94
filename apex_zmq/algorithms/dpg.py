"""Ape-X DPG (Horgan et al., 2018), with the twin critics of TD3 (Fujimoto et al., 2018).

    target       G = R + gamma^n min_i Q_target[i](s', policy_target(s'))
    critic loss  mean of w sum_i (G - Q[i](s, a))^2 / 2, with the importance weight w
    policy loss  mean of -w Q[0](s, policy(s))
    priority     mean_i |G - Q[i](s, a)|

With demonstrations, the policy loss gains `critics.imitation`.

Departures from the papers:
- The policy's loss has the importance weights too. D4PG weights only the critic's.
- One optimizer steps the policy and the critics together, at every update.
- The target action is not smoothed with noise.
- Each environment has its own noise scale, which falls from 1 at the run's start.
"""

from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator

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
from apex_zmq.algorithms.critics import (
    clipped_double_q,
    critic_error,
    critic_loss,
    greedy_action,
    imitation,
    initial_priorities,
)
from apex_zmq.algorithms.diagnosis import note_values
from apex_zmq.algorithms.exploration import PINK_SOURCES, action_noise
from apex_zmq.algorithms.schedules import decayed
from apex_zmq.algorithms.settings import ContinuousSettings
from apex_zmq.algorithms.transitions import (
    Transitions,
    to_transitions,
    transition_window,
)
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Whole
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.policy_and_critics import PolicyAndCritics
from apex_zmq.spaces.actions import BoxActions
from apex_zmq.spaces.spaces import Spaces


class DpgSettings(ContinuousSettings):
    target_every_updates: Count = 100
    first_noise: Annotated[float, Field(ge=0)] = 0.4
    """The deviation of the first environment's actions, where the bounds are at -1 and 1."""
    last_noise: Annotated[float, Field(ge=0)] = 0.05
    """The deviation in the last environment. The others' are spaced geometrically between."""
    noise_decay_steps: Whole = 10_000
    """Steps over which the deviation falls from 1 to those values."""

    exploration_decays: ClassVar[tuple[str, ...]] = ("noise_decay_steps",)

    @model_validator(mode="after")
    def _explores(self) -> Self:
        if (self.first_noise == 0) != (self.last_noise == 0):
            raise ValueError(
                "algorithm.first_noise and algorithm.last_noise: a geometric series that ends at 0 "
                "leaves only one environment exploring; make both above 0"
            )
        return self


class Dpg(Algorithm[DpgSettings]):
    settings_class = DpgSettings
    action_kinds = ("Box",)
    has_critic = True

    network: PolicyAndCritics

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        assert isinstance(spaces.action, BoxActions)
        s = self.settings
        self.network = PolicyAndCritics(
            config,
            spaces.observation,
            spaces.action,
            s.critics,
            normalize_observations=s.normalize_observations,
            layer_norm=s.critic_layer_norm,
        )
        self.window = transition_window(config.env.frame_stack, s)
        self.updates = Updates(
            target_every=s.target_every_updates, target_rate=s.target_update_rate
        )
        self.exploration_size = PINK_SOURCES * len(spaces.action.low) * s.pink_noise

    def exploration_scale(self, rank: np.ndarray, env_steps: int) -> np.ndarray:
        s = self.settings
        final = s.first_noise ** (1 - rank) * s.last_noise**rank
        return decayed(final, env_steps, s.noise_decay_steps)

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        policy, critics = self.network.policy, self.network.critics
        observation = self.network.normalize(inputs.observation)
        greedy = policy(observation)
        noise, memory = action_noise(exploration.memory, greedy.shape[1], exploration.rng)
        action = (greedy + exploration.scale[:, None] * noise).clamp(policy.low, policy.high)
        features = critics.torso(observation)
        taken, best = critics(torch.cat([features] * 2), torch.cat([action, greedy])).chunk(2)
        return Decision(action, {"taken": taken, "best": best}, inputs.state, memory)

    def greedy(self, inputs: PolicyInput) -> Greedy:
        return greedy_action(self.network, inputs, self.settings.reward_scale)

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        return initial_priorities(rows, self.window, self.settings)

    def prepare(self, batch: StoredBatch) -> Transitions:
        return to_transitions(batch, self.config.env.frame_stack, self.settings)

    def loss(self, batch: Transitions, context: UpdateContext) -> Loss:
        old, critics = context.target, self.network.critics
        with torch.no_grad():
            s_next = old.normalize(batch.s_next)
            bootstrap = old.critics(old.critics.torso(s_next), old.policy(s_next))
            target = clipped_double_q(batch.returns, bootstrap)
        s_t = self.network.normalize(batch.s_t)
        features = critics.torso(s_t)
        taken = critics(features, batch.a_t)
        value_loss = critic_loss(taken, target, batch.weight)
        action = self.network.policy(s_t)
        q_policy = critics(features, action, frozen=1).squeeze(1)
        copying, shown = imitation(action, batch.a_t, q_policy, self.demonstrations, context)
        policy_loss = -(batch.weight * q_policy).mean()
        mean_q = taken.mean() / self.settings.reward_scale
        statistics = {"value_loss": value_loss, "policy_loss": policy_loss, "mean_q": mean_q}
        priorities = critic_error(taken.detach(), target)
        note_values(taken, target, expectation=lambda x: x.mean(-1))
        total = value_loss + policy_loss + copying
        return Loss(total, statistics | shown, priorities, batch.moments(self.network))
