"""Turns windows from the prioritized table into n-step transitions."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.returns import NStep, at_bootstrap, n_step
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks import observation_ops
from apex_zmq.networks.network import Network
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.networks.stacking import stack_at


class Batch(NamedTuple):
    """B windows, as the table serves them."""

    weight: Tensor  # [B] importance weights
    observation: Tensor  # [B, rows, ...] unstacked, as stored
    reward: Tensor  # [B, rows] the reward that led to each row
    flags: Tensor  # [B, rows] uint8
    action: Tensor  # [B, rows, ...]


class Transitions(NamedTuple):
    """B single steps. `Sequences` has the same methods, for a recurrent network."""

    weight: Tensor  # [B] importance weights
    s_t: Tensor  # [B, ...] stacked
    a_t: Tensor  # [B, ...]
    returns: NStep  # [B]
    s_next: Tensor  # [B, ...] the bootstrap observation
    is_step: None = None  # every row is one

    def features(self, network: QNetwork, *, with_next: bool) -> tuple[Tensor, Tensor | None]:
        """Returns the features of each step, and without a gradient those of its bootstrap."""
        with torch.no_grad():
            following = self.next_features(network) if with_next else None
        return network.encode(self.s_t), following

    def next_features(self, network: QNetwork) -> Tensor:
        return network.encode(self.s_next)

    def next_allowed(self, space: ObservationSpace) -> Tensor | None:
        """Returns the actions that the bootstrap may take, or None without a mask."""
        return observation_ops.allowed(self.s_next, space)

    def moments(self, network: Network) -> Tensor | None:
        """Returns the moments of the steps' observations, for a network that normalizes them."""
        return network.measure_observations(self.s_t)

    def mean(self, values: Tensor) -> Tensor:
        return values.mean()


def transition_window(frame_stack: int, settings: OffPolicySettings) -> Window:
    return Window(frame_stack - 1, trained=1, after=settings.n_step)


def n_step_returns(reward: Tensor, flags: Tensor, settings: OffPolicySettings) -> NStep:
    """Returns the [B, T] returns from the first T of [B, T + n] rows."""
    reward = reward.clamp(-1, 1) if settings.clip_rewards else reward
    reward = reward * settings.reward_scale
    reward, flags = (x[:, 1:].unfold(1, settings.n_step, 1) for x in (reward, flags))
    return n_step(reward, flags, settings.gamma)


def to_transitions(batch: Batch, stack: int, settings: OffPolicySettings) -> Transitions:
    t = stack - 1
    returns = n_step_returns(batch.reward[:, t:], batch.flags[:, t:], settings)
    returns = NStep(*(x[:, 0] for x in returns))
    s_t = stack_at(batch.observation, batch.flags, torch.full_like(returns.steps, t), stack)
    s_next = stack_at(batch.observation, batch.flags, t + returns.steps, stack)
    return Transitions(batch.weight, s_t, batch.action[:, t], returns, s_next)


def acted_estimates(
    rows: Columns, window: Window, settings: OffPolicySettings
) -> tuple[Tensor, NStep, Tensor]:
    """Returns what initial priorities need of a chunk, with no second forward pass.

    While acting, an algorithm keeps two extras: its estimate for the action `taken`, and the
    `best` one, which is the bootstrap. The results are `taken`, the returns and the bootstrap.
    """
    reward, flags, taken, best = (
        torch.from_numpy(rows[name][:, window.before :])
        for name in ("reward", "flags", "taken", "best")
    )
    returns = n_step_returns(reward.float(), flags, settings)
    return taken[:, : -window.after], returns, at_bootstrap(best, returns)
