"""Ape-X DQN (Horgan et al., 2018): double, dueling, n-step Q-learning from prioritized replay."""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from apex_zmq.algorithms.base import (
    Algorithm,
    Batch,
    Decision,
    Exploration,
    Loss,
    Settings,
    Updates,
)
from apex_zmq.algorithms.returns import NStep, n_step, td_error
from apex_zmq.config.schema import Config, Count, Fraction, Whole
from apex_zmq.envs.actions import DiscreteActions
from apex_zmq.envs.spaces import Spaces
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.heads import DuelingHead, Head
from apex_zmq.networks.stacking import stack_at
from apex_zmq.networks.torsos import Torso


class ApexSettings(Settings):
    n_step: Count = 3
    target_every_updates: Count = 250
    """How often the target network is replaced by a copy of the online one."""
    double: bool = True
    """The online network picks the bootstrap action, and the target network values it."""
    dueling: bool = True
    epsilon: Fraction = 0.4
    """Environment i of N explores with epsilon ** (1 + epsilon_alpha * i / (N - 1))."""
    epsilon_alpha: Annotated[float, Field(ge=0)] = 7.0
    epsilon_decay_steps: Whole = 10_000
    """Steps over which exploration falls from 1 to that ladder."""


class Transitions(NamedTuple):
    weight: Tensor  # [B]
    s_t: Tensor  # [B, ...] stacked
    a_t: Tensor  # [B]
    returns: NStep
    s_next: Tensor  # [B, ...] the bootstrap observation
    target_q_next: Tensor  # [B, A]


class Apex(Algorithm[ApexSettings, Transitions]):
    settings_class = ApexSettings

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.window = Window(config.env.frame_stack - 1, trained=1, after=self.settings.n_step)
        self.updates = Updates(target_every=self.settings.target_every_updates)
        torso = Torso(config.network, spaces.observation, config.env.frame_stack)
        assert isinstance(spaces.action, DiscreteActions)
        head = DuelingHead if self.settings.dueling else Head
        self.network = nn.Sequential(
            torso, head(torso.features, config.network.head_hidden, spaces.action.counts[0])
        )

    def epsilons(self, exploration: Exploration) -> np.ndarray:
        settings = self.settings
        ladder: np.ndarray = settings.epsilon ** (1 + settings.epsilon_alpha * exploration.rung)
        if exploration.env_steps >= settings.epsilon_decay_steps:
            return ladder
        return 1 + (ladder - 1) * (exploration.env_steps / settings.epsilon_decay_steps)

    def act(self, observation: Tensor, state: Tensor, exploration: Exploration | None) -> Decision:
        q = self.network(observation).numpy()
        envs, actions = q.shape
        action, value = q.argmax(axis=1), q.max(axis=1)
        if exploration is not None:
            explores = exploration.rng.random(envs) < self.epsilons(exploration)
            action = np.where(explores, exploration.rng.integers(actions, size=envs), action)
        notes = {"q_taken": q[np.arange(envs), action], "q_max": value}
        return Decision(action, value, notes, state.numpy())

    def describe_items(self, rows: Columns) -> Columns:
        """Priorities come from the values computed to act: no second forward pass."""
        reward, flags, q_taken, q_max = (
            torch.from_numpy(rows[name][:, self.window.before :]).unfold(
                1, 1 + self.window.after, 1
            )
            for name in ("reward", "flags", "q_taken", "q_max")
        )
        returns = self._returns(reward[..., 1:], flags[..., 1:])
        bootstrap = q_max.gather(2, returns.steps[..., None])[..., 0]
        priority = td_error(returns, q_taken[..., 0], bootstrap).abs().numpy()
        return {"steps": self.window.item_steps(rows["flags"]), "priority": priority}

    def prepare(self, batch: Batch, target: nn.Module) -> Transitions:
        t, stack = self.window.before, self.config.env.frame_stack
        returns = self._returns(batch.reward[:, t + 1 :], batch.flags[:, t + 1 :])
        s_t = stack_at(batch.observation, batch.flags, torch.full_like(returns.steps, t), stack)
        s_next = stack_at(batch.observation, batch.flags, t + returns.steps, stack)
        a_t = batch.action[:, t].long()
        return Transitions(batch.weight, s_t, a_t, returns, s_next, target(s_next))

    def loss(self, prepared: Transitions) -> Loss:
        weight, s_t, a_t, returns, s_next, target_q_next = prepared
        with torch.no_grad():
            chooser = self.network(s_next) if self.settings.double else target_q_next
            bootstrap = target_q_next.gather(1, chooser.argmax(dim=1, keepdim=True))[:, 0]
        q_t = self.network(s_t).gather(1, a_t[:, None])[:, 0]
        error = td_error(returns, q_t, bootstrap)
        huber = nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")
        return Loss((weight * huber).mean(), {"mean_q": q_t.detach().mean()}, error.detach().abs())

    def _returns(self, reward: Tensor, flags: Tensor) -> NStep:
        reward = reward.clamp(-1, 1) if self.settings.clip_rewards else reward
        return n_step(reward, flags, self.settings.gamma)
