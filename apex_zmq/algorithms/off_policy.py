"""What the algorithms on the prioritized table share: n-step returns and initial priorities."""

from abc import abstractmethod
from typing import Any, TypeVar

import torch
from torch import Tensor

from apex_zmq.algorithms.base import Algorithm, Prepared, Settings, Updates
from apex_zmq.algorithms.returns import NStep, at_bootstrap, n_step
from apex_zmq.algorithms.transitions import Batch, Transitions
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.envs.spaces import Spaces
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.stacking import stack_at
from apex_zmq.seeds import Stream, generator


class OffPolicySettings(Settings):
    n_step: Count = 3
    """Rewards before the bootstrap."""
    target_every_updates: Count = 250
    """How often the target network is replaced by a copy of the online one."""


S = TypeVar("S", bound=OffPolicySettings)


class OffPolicy(Algorithm[S, Prepared]):
    """An estimate is Z numbers that describe one action's return.

    `act` notes two of them: `taken`, of the action that it took, and `best`, of the greedy one.
    Actors and the learner get their priorities from the same `target` and `errors`.
    """

    batch_class: Any = Batch

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.window = Window(config.env.frame_stack - 1, trained=1, after=self.settings.n_step)
        self.updates = Updates(target_every=self.settings.target_every_updates)
        self.rng = generator(config.seed, Stream.LEARNING)

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        return config.with_section_defaults(replay={"warmup_steps": config.warmup_steps})

    @property
    def layout(self) -> Layout:
        return self.layout_with({}, {"priority": Column("float32")})

    @abstractmethod
    def target(self, returns: NStep, bootstrap: Tensor) -> Tensor:
        """What the taken action's estimate should be, given the [..., Z] estimate n steps on."""

    @abstractmethod
    def errors(self, taken: Tensor, target: Tensor) -> Tensor:
        """[..., Z] -> [...] priorities, none below 0."""

    def describe_items(self, rows: Columns) -> Columns:
        priority = self.row_errors(rows).numpy()
        return {"steps": self.window.item_steps(rows["flags"]), "priority": priority}

    def row_errors(self, rows: Columns) -> Tensor:
        """Of a chunk's trained rows, from what was computed to act: no second forward pass."""
        reward, flags, taken, best = (
            torch.from_numpy(rows[name][:, self.window.before :])
            for name in ("reward", "flags", "taken", "best")
        )
        returns = self.returns(reward.float(), flags)
        target = self.target(returns, at_bootstrap(best, returns))
        return self.errors(taken[:, : -self.window.after], target)

    def returns(self, reward: Tensor, flags: Tensor) -> NStep:
        """[B, T + n] rows -> the [B, T] returns from the first T."""
        reward = reward.clamp(-1, 1) if self.settings.clip_rewards else reward
        reward, flags = (x[:, 1:].unfold(1, self.window.after, 1) for x in (reward, flags))
        return n_step(reward, flags, self.settings.gamma)

    def transitions(self, batch: Batch) -> Transitions:
        t, stack = self.window.before, self.config.env.frame_stack
        returns = NStep(*(x[:, 0] for x in self.returns(batch.reward[:, t:], batch.flags[:, t:])))
        s_t = stack_at(batch.observation, batch.flags, torch.full_like(returns.steps, t), stack)
        s_next = stack_at(batch.observation, batch.flags, t + returns.steps, stack)
        return Transitions(batch.weight, s_t, batch.action[:, t], returns, s_next)
