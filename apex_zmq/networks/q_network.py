"""The network of the Q-learning algorithms: a torso, an optional LSTM, and the algorithm's head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import Config
from apex_zmq.networks.network import Network
from apex_zmq.networks.recurrent import Lstm
from apex_zmq.networks.torsos import Torso
from apex_zmq.spaces.observations import ObservationSpace


class QNetwork(Network):
    """A Q-network whose LSTM, if it has one, also sees the previous action and reward.

    A recurrent state is the LSTM's, then the previous action, one-hot. Zeros start an episode.
    """

    def __init__(
        self,
        config: Config,
        space: ObservationSpace,
        actions: int,
        make_head: Callable[[int], nn.Module],
        *,
        normalize_observations: bool,
    ) -> None:
        super().__init__(space, config.env.frame_stack, normalize_observations)
        settings, self._actions = config.network, actions
        self.torso = Torso(settings, space, config.env.frame_stack, normalize_observations)
        self.core, self.state_size, features = None, 0, self.torso.features
        if settings.recurrent:
            self.core = Lstm(features + actions + 1, settings.lstm_size)
            self.state_size, features = 2 * settings.lstm_size + actions, settings.lstm_size
        self.head = make_head(features)

    def encode(self, observation: Tensor) -> Tensor:
        """Returns the torso's [B, features] for [B, ...] stacked observations."""
        return self.torso(self.normalize(observation))

    def step(self, observation: Tensor, reward: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns one time step's [E, features] and the next recurrent state.

        `with_action` must still add the chosen action to that state.
        """
        if self.core is None:
            return self.encode(observation), state
        first = state.new_zeros(state.shape[0], 1, dtype=torch.bool)
        action = state.new_zeros(state.shape[0], 1, dtype=torch.int64)
        features, state = self.unroll(observation[:, None], reward[:, None], first, action, state)
        return features[:, 0], state

    def with_action(self, state: Tensor, action: Tensor) -> Tensor:
        if self.core is None:
            return state
        return torch.cat([state[:, : -self._actions], self._one_hot(action)], dim=1)

    def unroll(
        self, observation: Tensor, reward: Tensor, first: Tensor, action: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Runs the torso and the LSTM over [B, T, ...] time steps, from the state before them.

        It returns the [B, T, features], and the state after the last step.
        """
        assert self.core is not None
        memory, action = state[:, : -self._actions], self._one_hot(action)
        previous = torch.cat([state[:, None, -self._actions :], action[:, :-1]], dim=1)
        previous = previous * ~first[..., None]
        # A reward counts only where an action led to it. asinh keeps a large one from saturating
        # the gates.
        reward = reward.asinh()[..., None] * previous.sum(-1, keepdim=True)
        seen = self.encode(observation.flatten(0, 1)).unflatten(0, first.shape)
        features, memory = self.core(torch.cat([seen, previous, reward], dim=-1), first, memory)
        return features, torch.cat([memory, action[:, -1]], dim=1)

    def _one_hot(self, action: Tensor) -> Tensor:
        return (action[..., None] == torch.arange(self._actions, device=action.device)).float()
