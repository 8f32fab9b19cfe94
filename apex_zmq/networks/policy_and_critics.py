"""The networks of DPG and SAC: a policy for continuous actions, and its critics."""

import copy
import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import Config, NetworkSettings
from apex_zmq.networks.heads import Head
from apex_zmq.networks.network import Network
from apex_zmq.networks.torsos import Torso
from apex_zmq.networks.weights import add_buffer
from apex_zmq.spaces.actions import BoxActions
from apex_zmq.spaces.observations import ObservationSpace


def dense_widths(settings: NetworkSettings) -> tuple[int, ...]:
    """Returns a critic's hidden layers. Without any, its value would be linear in the action."""
    return (*settings.hidden, *settings.head_hidden) or (128, 128)


class DeterministicPolicy(nn.Module):
    """Maps [B, ...] stacked observations to [B, D] actions, in [-1, 1] where both bounds exist."""

    low: Tensor
    high: Tensor
    outputs_per_part = 1

    def __init__(
        self, config: Config, space: ObservationSpace, actions: BoxActions, normalized: bool
    ) -> None:
        super().__init__()
        settings, stack = config.network, config.env.frame_stack
        self.torso = Torso(settings, space, stack, normalized, settings.critic_only)
        outputs = self.outputs_per_part * len(actions.low)
        head = Head(self.torso.features, config.network.head_hidden, outputs)
        self.head: nn.Module = head
        for tensor in head.output.parameters():
            tensor.data *= 0.01  # it starts out in the middle, where tanh has a slope
        for name, bounds in zip(("low", "high"), actions.stored_bounds, strict=True):
            self.register_buffer(name, torch.tensor(bounds, dtype=torch.float32), persistent=False)
        self._is_bounded = None not in (*actions.low, *actions.high)

    def forward(self, observation: Tensor) -> Tensor:
        return self.squash(self.head(self.torso(observation)))

    def squash(self, free: Tensor) -> Tensor:
        """Maps values into the action bounds: by tanh if there are two, by softplus if one."""
        if self._is_bounded:
            return free.tanh()
        has_low, has_high = self.low.isfinite(), self.high.isfinite()
        above = torch.where(has_low, self.low + nn.functional.softplus(free), free)
        below = torch.where(has_low, free.tanh(), self.high - nn.functional.softplus(-free))
        return torch.where(has_high, below, above)


class SquashedGaussianPolicy(DeterministicPolicy):
    """A Gaussian whose samples are squashed into the bounds. Called, it gives the squashed mean."""

    outputs_per_part = 2

    def forward(self, observation: Tensor) -> Tensor:
        return self.squash(self.head(self.torso(observation)).chunk(2, -1)[0])

    def sample(
        self, observation: Tensor, noise: Tensor, least_std: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns [B, D] actions for standard normal noise, and their [B] log-densities.

        log pi(a) = log N(u; mean, std) - log |da/du|  (Haarnoja et al., 2018, appendix C)
        """
        mean, log_std = self.head(self.torso(observation)).chunk(2, -1)
        log_std = log_std.clamp(-20, 2)
        log_std = log_std if least_std is None else log_std.maximum(least_std.log())
        free = mean + log_std.exp() * noise
        softplus = nn.functional.softplus
        log_slope = 2 * (math.log(2) - free - softplus(-2 * free))  # of tanh
        if not self._is_bounded:
            has_low, has_high = self.low.isfinite(), self.high.isfinite()
            one_sided = -softplus(-free) * has_low - softplus(free) * has_high
            log_slope = torch.where(has_low & has_high, log_slope, one_sided)
        log_density = -(noise**2 + math.log(math.tau)) / 2 - log_std - log_slope
        return self.squash(free), log_density.sum(-1)


class Critics(nn.Module):
    """Several Q(s, a) networks that share a torso. Their dense layers run as batched products."""

    action_middle: Tensor

    def __init__(
        self,
        config: Config,
        space: ObservationSpace,
        actions: BoxActions,
        count: int,
        normalized: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self._layer_norm, self._is_off_centre = layer_norm, any(actions.stored_middle)
        if self._is_off_centre:  # a distant bound would drown the observation
            middle = torch.tensor(actions.stored_middle)
            add_buffer(self, "action_middle", middle, torch.zeros_like(middle))
        settings = config.network
        without_dense = settings.model_copy(update={"hidden": ()})
        self.torso = Torso(without_dense, space, config.env.frame_stack, normalized)
        widths = (self.torso.features + len(actions.low), *dense_widths(settings), 1)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(widths):
            bound = inputs**-0.5
            self.weights.append(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(count, 1, outputs).uniform_(-bound, bound))

    def forward(self, features: Tensor, action: Tensor, *, frozen: int = 0) -> Tensor:
        """Returns each critic's value, [B, count], for [B, features] and [B, D] actions.

        With `frozen`, only that many critics are run, and no gradient reaches their weights or the
        features.
        """
        action = action - self.action_middle if self._is_off_centre else action
        x = torch.cat([features.detach() if frozen else features, action], dim=1)
        x = x.expand(frozen or len(self.weights[0]), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if frozen:
                weight, bias = weight.detach()[:frozen], bias.detach()[:frozen]
            if depth and self._layer_norm:
                x = nn.functional.layer_norm(x, x.shape[-1:])
            x = torch.baddbmm(bias, x.relu_() if depth else x, weight)
        return x.squeeze(-1).T


class PolicyAndCritics(Network):
    """A policy and its Q-networks. The caller applies `normalize` to observations for both."""

    policy_class = DeterministicPolicy

    def __init__(
        self,
        config: Config,
        space: ObservationSpace,
        actions: BoxActions,
        critics: int,
        *,
        normalize_observations: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__(space, config.env.frame_stack, normalize_observations)
        self.policy = self.policy_class(config, space, actions, normalize_observations)
        self.critics = Critics(config, space, actions, critics, normalize_observations, layer_norm)

    @property
    def greedy_policy(self) -> DeterministicPolicy:
        return self.policy


class GaussianPolicyAndCritics(PolicyAndCritics):
    """SAC's network, which also holds the log temperature and any moving average of the policy."""

    policy_class = SquashedGaussianPolicy
    policy: SquashedGaussianPolicy

    def __init__(
        self,
        config: Config,
        space: ObservationSpace,
        actions: BoxActions,
        critics: int,
        temperature: float,
        *,
        averaged: bool = False,
        **options: bool,
    ) -> None:
        super().__init__(config, space, actions, critics, **options)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(temperature)))
        self.average = copy.deepcopy(self.policy).requires_grad_(False) if averaged else None

    @property
    def greedy_policy(self) -> DeterministicPolicy:
        return self.policy if self.average is None else self.average

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any) -> None:
        """Loads weights, and adds or drops the policy's moving average to match this network."""
        for name in self.policy.state_dict():
            averaged = f"{prefix}average.{name}"
            if self.average is None:
                state_dict.pop(averaged, None)
            else:
                state_dict.setdefault(averaged, state_dict.get(f"{prefix}policy.{name}"))
        super()._load_from_state_dict(state_dict, prefix, *more)
