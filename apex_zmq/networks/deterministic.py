"""The network of DPG: a deterministic policy, and critics that value its actions."""

import itertools

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import Config
from apex_zmq.envs.actions import BoxActions
from apex_zmq.envs.observations import ObservationSpace
from apex_zmq.networks.heads import Head
from apex_zmq.networks.network import Network
from apex_zmq.networks.torsos import Torso


class DeterministicPolicy(nn.Module):
    """[B, ...] stacked observations -> [B, D] actions as stored, between `low` and `high`."""

    low: Tensor
    high: Tensor

    def __init__(
        self, config: Config, space: ObservationSpace, actions: BoxActions, normalized: bool
    ) -> None:
        super().__init__()
        self.torso = Torso(config.network, space, config.env.frame_stack, normalized)
        self.head = Head(self.torso.features, config.network.head_hidden, len(actions.low))
        for tensor in self.head.output.parameters():
            tensor.data *= 0.01  # it starts out in the middle, where tanh has a slope
        for name, bounds in zip(("low", "high"), actions.stored_bounds, strict=True):
            self.register_buffer(name, torch.tensor(bounds, dtype=torch.float32), persistent=False)
        self._is_bounded = None not in (*actions.low, *actions.high)

    def forward(self, observation: Tensor) -> Tensor:
        free = self.head(self.torso(observation))
        if self._is_bounded:
            return free.tanh()
        has_low, has_high = self.low.isfinite(), self.high.isfinite()
        above = torch.where(has_low, self.low + nn.functional.softplus(free), free)
        below = torch.where(has_low, free.tanh(), self.high - nn.functional.softplus(-free))
        return torch.where(has_high, below, above)


class Critics(nn.Module):
    """Several Q(s, a). They share their convolutions, and each dense layer is one product."""

    def __init__(
        self, config: Config, space: ObservationSpace, actions: int, count: int, normalized: bool
    ) -> None:
        super().__init__()
        settings = config.network
        without_dense = settings.model_copy(update={"hidden": ()})
        self.torso = Torso(without_dense, space, config.env.frame_stack, normalized)
        # Without a dense layer, the value would be linear in the action.
        hidden = (*settings.hidden, *settings.head_hidden) or (128, 128)
        widths = (self.torso.features + actions, *hidden, 1)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(widths):
            bound = inputs**-0.5
            self.weights.append(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(count, 1, outputs).uniform_(-bound, bound))

    def forward(self, features: Tensor, action: Tensor, *, frozen: bool = False) -> Tensor:
        """The torso's [B, features] and [B, D] -> [B, count].

        `as_judge` asks the first critic alone, and lets a gradient reach only the action.
        """
        x = torch.cat([features.detach() if frozen else features, action], dim=1)
        x = x.expand(1 if frozen else len(self.weights[0]), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if frozen:
                weight, bias = weight.detach()[:1], bias.detach()[:1]
            x = torch.baddbmm(bias, x.relu_() if depth else x, weight)
        return x[..., 0].T


class PolicyAndCritics(Network):
    """The policy and the critics' torso both take what `normalize` returns."""

    def __init__(
        self,
        config: Config,
        space: ObservationSpace,
        actions: BoxActions,
        critics: int,
        *,
        normalize_observations: bool,
    ) -> None:
        super().__init__(space, config.env.frame_stack, normalize_observations)
        self.policy = DeterministicPolicy(config, space, actions, normalize_observations)
        self.critics = Critics(config, space, len(actions.low), critics, normalize_observations)
