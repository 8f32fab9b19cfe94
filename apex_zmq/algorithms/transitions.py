"""Turns the stored steps of a prioritized batch into n-step transitions."""

from typing import NamedTuple

import torch
from torch import Tensor

from apex_zmq.algorithms.base import StoredBatch
from apex_zmq.algorithms.returns import NStep, at_bootstrap, n_step
from apex_zmq.algorithms.settings import OffPolicySettings
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Columns
from apex_zmq.nests import map_leaves
from apex_zmq.networks import observation_ops
from apex_zmq.networks.network import Network
from apex_zmq.networks.q_network import QNetwork
from apex_zmq.networks.stacking import stack_at
from apex_zmq.spaces.observations import ObservationSpace


class Features(NamedTuple):
    """What the heads of a Q-learning update are given. Only `online` has a gradient."""

    online: Tensor  # [..., F] the online network's features of s
    online_next: Tensor  # [..., F] its features of the bootstrap state s'; empty without `double`
    target_next: Tensor  # [..., F] the target network's features of s'


class Transitions(NamedTuple):
    """B n-step transitions. `Sequences` has the same methods, for a recurrent network."""

    weight: Tensor  # [B] importance weights
    s_t: Tensor  # [B, ...] stacked
    a_t: Tensor  # [B, ...]
    returns: NStep  # [B]
    s_next: Tensor  # [B, ...] the bootstrap observation
    is_step: None = None  # every transition is trained on

    def features(self, online: QNetwork, target: QNetwork, *, double: bool) -> Features:
        with torch.no_grad():
            target_next = target.encode(self.s_next)
            online_next = online.encode(self.s_next) if double else target_next[:0]
        return Features(online.encode(self.s_t), online_next, target_next)

    def last(self, count: int) -> "Transitions":
        return map_leaves(lambda x: x[-count:], self, Tensor)

    def encode(self, online: QNetwork) -> Tensor:
        """Returns only the online network's features of s."""
        return online.encode(self.s_t)

    def allowed(self, space: ObservationSpace) -> Tensor | None:
        return observation_ops.allowed(self.s_t, space)

    def next_allowed(self, space: ObservationSpace) -> Tensor | None:
        """Returns the action mask of the bootstrap observation, or None if there are no masks."""
        return observation_ops.allowed(self.s_next, space)

    def moments(self, network: Network) -> Tensor | None:
        """Returns the observations' mean and variance, if the network normalizes observations."""
        return network.measure_observations(self.s_t)

    def mean(self, values: Tensor) -> Tensor:
        return values.mean()

    def priorities(self, errors: Tensor) -> Tensor:
        return errors


def transition_window(frame_stack: int, settings: OffPolicySettings) -> Window:
    return Window(frame_stack - 1, trained=1, after=settings.n_step)


def n_step_returns(reward: Tensor, flags: Tensor, settings: OffPolicySettings) -> NStep:
    """Returns the [B, T] n-step returns of clipped and scaled [B, T + n] rewards."""
    reward = reward.clamp(-1, 1) if settings.clip_rewards else reward
    reward = reward * settings.reward_scale
    reward, flags = (x[:, 1:].unfold(1, settings.n_step, 1) for x in (reward, flags))
    return n_step(reward, flags, settings.gamma)


def to_transitions(batch: StoredBatch, stack: int, settings: OffPolicySettings) -> Transitions:
    t = stack - 1
    returns = n_step_returns(batch.reward[:, t:], batch.flags[:, t:], settings)
    returns = NStep(*(x[:, 0] for x in returns))
    s_t = stack_at(batch.observation, batch.flags, torch.full_like(returns.steps, t), stack)
    s_next = stack_at(batch.observation, batch.flags, t + returns.steps, stack)
    return Transitions(batch.weight, s_t, batch.action[:, t], returns, s_next)


def acted_estimates(
    rows: Columns, window: Window, settings: OffPolicySettings
) -> tuple[Tensor, NStep, Tensor]:
    """Returns Q(s, a), the n-step returns and the bootstrap value for an actor's new time steps.

    An actor computes initial priorities from these, without a second forward pass. For that, it
    stores two values as it acts: that of the action `taken`, and that of the `best` one.
    """
    reward, flags, taken, best = (
        torch.from_numpy(rows[name][:, window.before :])
        for name in ("reward", "flags", "taken", "best")
    )
    returns = n_step_returns(reward.float(), flags, settings)
    return taken[:, : -window.after], returns, at_bootstrap(best, returns)
