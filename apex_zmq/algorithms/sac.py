"""Soft actor-critic (Haarnoja et al., 2018), with a learnt temperature alpha.

    policy            a = tanh(mean(s) + std(s) noise)
    target            G = R + gamma^n (min_i Q_target[i](s', a') - alpha log pi(a'|s')), a' ~ pi
    critic loss       mean of w sum_i (G - Q[i](s, a))^2 / 2, with the importance weight w
    policy loss       mean of alpha log pi(a|s) - min_i Q[i](s, a), a ~ pi
    temperature loss  -log alpha (mean of log pi(a|s) + target entropy)
    priority          mean_i |G - Q[i](s, a)|

With demonstrations it is RLPD (Ball et al., 2023), and its policy loss gains `critics.imitation`.

Departures from the paper:
- Returns have n steps, and get the entropy bonus only at their bootstrap. `n_step: 1` is exact.
- Transitions are drawn by priority. `replay.alpha: 0` draws them uniformly.
- The temperature's loss has log alpha in place of alpha, as in the authors' code.
- An actor's initial priority bootstraps from the action that it took, with its online critics.
"""

from typing import Annotated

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
from apex_zmq.algorithms.optimizers import Optimizer, move_towards
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.algorithms.settings import ContinuousSettings
from apex_zmq.algorithms.transitions import (
    Transitions,
    to_transitions,
    transition_window,
)
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Positive
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.policy_and_critics import GaussianPolicyAndCritics
from apex_zmq.spaces.actions import BoxActions
from apex_zmq.spaces.spaces import Spaces


class SacSettings(ContinuousSettings):
    learning_rate: Schedule = 3e-4
    n_step: Count = 1
    target_every_updates: Count = 1
    target_update_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    initial_temperature: Positive = 1.0
    """The weight of the entropy at the start, in reward units."""
    target_entropy: float = -1.0
    """The temperature is tuned so that the policy has this entropy for each part of the action."""
    average_policy_updates: Count | None = None
    """Greedy actions come from a moving average of the policy's weights over about so many updates
    (Polyak and Juditsky, 1992). That steadies evaluations where the learning rate is high."""


class Sac(Algorithm[SacSettings]):
    settings_class = SacSettings
    action_kinds = ("Box",)
    has_critic = True

    network: GaussianPolicyAndCritics

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        assert isinstance(spaces.action, BoxActions)
        s, self._size = self.settings, len(spaces.action.low)
        self.network = GaussianPolicyAndCritics(
            config,
            spaces.observation,
            spaces.action,
            s.critics,
            s.initial_temperature,
            normalize_observations=s.normalize_observations,
            layer_norm=s.critic_layer_norm,
            averaged=s.average_policy_updates is not None,
        )
        self.window = transition_window(config.env.frame_stack, s)
        self.updates = Updates(
            target_every=s.target_every_updates, target_rate=s.target_update_rate
        )
        self.exploration_size = PINK_SOURCES * len(spaces.action.low) * s.pink_noise

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        network, critics = self.network, self.network.critics
        observation = network.normalize(inputs.observation)
        noise, memory = action_noise(exploration.memory, self._size, exploration.rng)
        action, log_prob = network.policy.sample(observation, noise)
        taken = critics(critics.torso(observation), action)
        best = soft_value(taken, log_prob, network.log_alpha.exp())
        return Decision(action, {"taken": taken, "best": best}, inputs.state, memory)

    def greedy(self, inputs: PolicyInput) -> Greedy:
        return greedy_action(self.network, inputs, self.settings.reward_scale)

    def describe_items(self, rows: Columns, context: UpdateContext) -> Columns:
        return initial_priorities(rows, self.window, self.settings)

    def prepare(self, batch: StoredBatch) -> Transitions:
        return to_transitions(batch, self.config.env.frame_stack, self.settings)

    def make_optimizers(self) -> dict[str, Optimizer]:
        network, settings = self.network, self.settings
        return {
            "critics": Optimizer(network.critics.parameters(), settings),
            "policy": Optimizer(network.policy.parameters(), settings),
            "alpha": Optimizer(
                [network.log_alpha], settings.model_copy(update={"weight_decay": 0})
            ),
        }

    def update(self, batch: Transitions, context: UpdateContext) -> Loss:
        network, critics, old = self.network, self.network.critics, context.target.critics
        s_t, s_next = network.normalize(batch.s_t), network.normalize(batch.s_next)
        with torch.no_grad():
            alpha = network.log_alpha.exp()
            a_next, log_prob = network.policy.sample(s_next, context.rng.normal(*batch.a_t.shape))
            bootstrap = soft_value(old(old.torso(s_next), a_next), log_prob, alpha)
            target = clipped_double_q(batch.returns, bootstrap)
        features = critics.torso(s_t)
        taken = critics(features, batch.a_t)
        value_loss = critic_loss(taken, target, batch.weight)
        context.minimize(value_loss, "critics")

        action, log_prob = network.policy.sample(s_t, context.rng.normal(*batch.a_t.shape))
        q = critics(features, action, frozen=self.settings.critics).min(-1).values
        policy_loss = (alpha * log_prob - q).mean()
        copying, shown = imitation(action, batch.a_t, q, self.demonstrations, context)
        context.minimize(policy_loss + copying, "policy")
        if updates := self.settings.average_policy_updates:
            move_towards(network.greedy_policy, network.policy, 1 / updates)

        entropy = -log_prob.detach().mean()
        excess = entropy - self.settings.target_entropy * self._size
        context.minimize(network.log_alpha * excess, "alpha")

        self.absorb(batch.moments(network), context)
        mean_q = taken.mean() / self.settings.reward_scale
        statistics = {"value_loss": value_loss, "policy_loss": policy_loss, "mean_q": mean_q}
        statistics |= {"entropy": entropy, "temperature": alpha, **shown}
        note_values(taken, target, expectation=lambda x: x.mean(-1))
        return Loss(value_loss + policy_loss, statistics, critic_error(taken.detach(), target))

    def update_target(self, target: GaussianPolicyAndCritics) -> None:
        """Moves only the critics' target, since the policy has none."""
        move_towards(target.critics, self.network.critics, self.updates.target_rate)


def soft_value(q: Tensor, log_prob: Tensor, alpha: Tensor) -> Tensor:
    """Returns Q(s, a) - alpha log pi(a|s), for [B, critics] values and [B] log-probabilities."""
    return q - alpha * log_prob[:, None]
