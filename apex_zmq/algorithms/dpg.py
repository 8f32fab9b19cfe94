"""Ape-X DPG (Horgan et al., 2018), with the twin critics of TD3 (Fujimoto et al., 2018)."""

from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from apex_zmq.algorithms.base import Decision, Exploration, Greedy, Loss, PolicyInput
from apex_zmq.algorithms.off_policy import OffPolicy, OffPolicySettings
from apex_zmq.algorithms.returns import NStep
from apex_zmq.algorithms.transitions import Batch, Transitions
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Whole
from apex_zmq.envs.actions import BoxActions
from apex_zmq.envs.spaces import Spaces
from apex_zmq.networks.deterministic import PolicyAndCritics


class DpgSettings(OffPolicySettings):
    target_every_updates: Count = 100
    critics: Count = 2
    """The lowest of their values is the bootstrap (Fujimoto et al., 2018). The policy follows the
    first."""
    first_noise: Annotated[float, Field(ge=0)] = 0.4
    """The deviation of the first environment's actions, where the bounds are at -1 and 1."""
    last_noise: Annotated[float, Field(ge=0)] = 0.05
    """That of the last. Those between have a geometric ladder."""
    noise_decay_steps: Whole = 10_000
    """Steps over which the deviation falls from 1 to that ladder."""

    @model_validator(mode="after")
    def _has_a_ladder(self) -> Self:
        if (self.first_noise == 0) != (self.last_noise == 0):
            raise ValueError(
                "algorithm.first_noise and algorithm.last_noise: a geometric ladder that ends at 0 "
                "leaves only one environment exploring; make both above 0"
            )
        return self


class Prepared(NamedTuple):
    steps: Transitions
    target: Tensor  # [B, 1]


class Dpg(OffPolicy[DpgSettings, Prepared]):
    """An estimate is each critic's value."""

    settings_class = DpgSettings
    action_kinds = ("Box",)

    network: PolicyAndCritics

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        assert isinstance(spaces.action, BoxActions)
        self.network = PolicyAndCritics(
            config,
            spaces.observation,
            spaces.action,
            self.settings.critics,
            normalize_observations=self.settings.normalize_observations,
        )

    def noise_scales(self, exploration: Exploration) -> np.ndarray:
        settings, rank = self.settings, exploration.rank
        ladder = settings.first_noise ** (1 - rank) * settings.last_noise**rank
        return exploration.falling_to(ladder, settings.noise_decay_steps)

    def act(self, inputs: PolicyInput, exploration: Exploration) -> Decision:
        policy, critics = self.network.policy, self.network.critics
        observation = self.network.normalize(inputs.observation)
        greedy = policy(observation)
        noise = exploration.rng.normal(0, self.noise_scales(exploration)[:, None], greedy.shape)
        action = (greedy + torch.from_numpy(noise).float()).clamp(policy.low, policy.high)
        features = critics.torso(observation).repeat(2, 1)
        taken, best = np.split(critics(features, torch.cat([action, greedy])).numpy(), 2)
        extras = {"taken": taken, "best": best}
        return Decision(action.numpy(), best.mean(axis=1), extras, inputs.state.numpy())

    def greedy(self, inputs: PolicyInput) -> Greedy:
        observation = self.network.normalize(inputs.observation)
        action, critics = self.network.policy(observation), self.network.critics
        return Greedy(action, critics(critics.torso(observation), action).mean(1), inputs.state)

    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        return returns.of(bootstrap.amin(-1, keepdim=True))

    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        return (target - taken).abs().mean(-1)

    def prepare(self, batch: Batch, target: PolicyAndCritics) -> Prepared:
        steps = self.transitions(batch)
        s_next = target.normalize(steps.s_next)
        bootstrap = target.critics(target.critics.torso(s_next), target.policy(s_next))
        return Prepared(steps, self.target(steps.returns, bootstrap))

    def loss(self, prepared: Prepared) -> Loss:
        """The critics move to the target, and the policy up the first critic's slope."""
        (steps, target), critics = prepared, self.network.critics
        s_t = self.network.normalize(steps.s_t)
        features = critics.torso(s_t)
        taken = critics(features, steps.a_t)
        judged = critics(features, self.network.policy(s_t), frozen=True)[:, 0]
        value_loss = steps.mean(steps.weight * ((target - taken) ** 2).sum(-1) / 2)
        policy_loss = -steps.mean(steps.weight * judged)
        terms = {"value_loss": value_loss, "policy_loss": policy_loss, "mean_q": taken.mean()}
        statistics = {name: term.detach() for name, term in terms.items()}
        priorities = self.errors(taken.detach(), target)
        return Loss(value_loss + policy_loss, statistics, priorities, steps.measure(self.network))
