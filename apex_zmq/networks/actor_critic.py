"""The network of the policy-gradient algorithms: a policy and a value on one torso."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import Config
from apex_zmq.networks import observation_ops
from apex_zmq.networks.distributions import (
    Categoricals,
    CategoricalsAndGaussians,
    Distribution,
    Gaussians,
)
from apex_zmq.networks.heads import Head
from apex_zmq.networks.network import Network
from apex_zmq.networks.normalizer import Normalizer
from apex_zmq.networks.recurrent import Lstm
from apex_zmq.networks.torsos import Torso
from apex_zmq.spaces.actions import BoxActions, MixedActions
from apex_zmq.spaces.spaces import Spaces

_LEAST_RETURN_STD = 1e-3  # before any reward; `reward_scale` is for returns that are truly smaller
_FORBIDDEN = -1e9  # a logit whose probability is exactly 0; infinity would make the entropy NaN


class Outputs(NamedTuple):
    policy: Tensor  # [B, T, ...] the distribution's parameters
    value: Tensor  # [B, T] in reward units
    state: Tensor  # [B, S] after the last row


class ActorCritic(Network):
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        *,
        normalize_observations: bool,
        normalize_returns: bool,
        separate_value: bool = False,
    ) -> None:
        settings, stack = config.network, config.env.frame_stack
        super().__init__(spaces.observation, stack, normalize_observations)
        self.returns = self.core = None
        if normalize_returns:
            self.returns = Normalizer((), _LEAST_RETURN_STD)
        self.torso = Torso(
            settings, spaces.observation, stack, normalize_observations, settings.critic_only
        )
        features = self.torso.features
        if settings.recurrent:
            self.core, features = Lstm(features, settings.lstm_size), settings.lstm_size
        self.distribution: Distribution
        self._categoricals: Categoricals | None = None
        self._logits = floats = 0
        if isinstance(action := spaces.action, BoxActions):
            self.distribution, floats = Gaussians(), len(action.low)
        elif isinstance(action, MixedActions):
            self.distribution = both = CategoricalsAndGaussians(action.counts)
            self._categoricals, self._logits = both.categoricals, sum(action.counts)
            floats = len(action.box.low)
        else:
            self.distribution = self._categoricals = Categoricals(
                action.counts, action.stored.shape
            )
            self._logits = sum(action.counts)
        self.log_std = nn.Parameter(torch.full((floats,), -0.5)) if floats else None
        self.policy = Head(features, settings.head_hidden, self._logits + floats)
        self.value = Head(features, settings.head_hidden, 1)
        for tensor in self.policy.output.parameters():
            tensor.data *= 0.01  # every action starts out about as likely
        if floats:  # a mean outside the bounds would give one action, and no gradient
            box = action.box if isinstance(action, MixedActions) else action
            assert isinstance(box, BoxActions)
            self.policy.output.bias.data[self._logits :] += torch.tensor(box.stored_middle)
        self.value_torso = self.value_core = None
        if separate_value:
            self.value_torso = Torso(settings, spaces.observation, stack, normalize_observations)
            if settings.recurrent:
                self.value_core = Lstm(self.value_torso.features, settings.lstm_size)
        self.state_size = 2 * settings.lstm_size * settings.recurrent * (1 + separate_value)

    def forward(self, observation: Tensor, first: Tensor, state: Tensor) -> Outputs:
        """Runs [B, T, ...] observations from a [B, S] state, zeroed where `first` is true."""
        rows = self.normalize(observation.flatten(0, 1))
        x = for_value = self.torso(rows).unflatten(0, first.shape)
        if self.value_torso is not None:
            for_value = self.value_torso(rows).unflatten(0, first.shape)
        if self.core is not None and self.value_core is not None:
            own, others = state.chunk(2, dim=1)
            x, own = self.core(x, first, own)
            for_value, others = self.value_core(for_value, first, others)
            state = torch.cat([own, others], dim=1)
        elif self.core is not None:
            x, state = self.core(x, first, state)
            for_value = x
        policy = self._parameters_of(self.policy(x), observation)
        value = self.value(for_value).squeeze(-1)
        return Outputs(
            policy, value if self.returns is None else self.returns.restore(value), state
        )

    def _parameters_of(self, outputs: Tensor, observation: Tensor) -> Tensor:
        """Returns the discrete actions' log-probabilities, then Gaussian means and log stds."""
        parts, means = [], outputs
        if self._categoricals is not None:
            logits = outputs
            if self.log_std is not None:
                logits, means = outputs[..., : self._logits], outputs[..., self._logits :]
            if (allowed := observation_ops.allowed(observation, self.space)) is not None:
                logits = logits.masked_fill(~allowed, _FORBIDDEN)
            parts.append(self._categoricals.normalize(logits))
        if self.log_std is None:
            return parts[0]
        return torch.cat([*parts, means, self.log_std.expand_as(means)], dim=-1)

    @property
    def return_std(self) -> Tensor | float:
        return 1.0 if self.returns is None else self.returns.std

    @property
    def measured_sizes(self) -> list[int]:
        return [0 if n is None else n.measured_size for n in (self.observations, self.returns)]

    def measure(self, observation: Tensor, returns: Tensor, weight: Tensor) -> Tensor:
        """Returns the count, mean and variance of observations and of returns, in one vector."""
        seen = self.measure_observations(observation, weight)
        parts = [] if seen is None else [seen]
        if self.returns is not None:
            parts.append(self.returns.measure(returns, weight))
        return torch.cat(parts) if parts else weight.new_empty(0, dtype=torch.float64)

    def absorb(self, measured: Tensor) -> None:
        observations, returns = measured.split(self.measured_sizes)
        super().absorb(observations)
        if self.returns is not None:
            self.returns.absorb_behind(self.value.output, returns)
