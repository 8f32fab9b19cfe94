"""The network of adaptive SAC: a policy and categorical critics, of normalized layers."""

import copy
import math

import torch
from torch import Tensor, nn

from apex_zmq.config.schema import Config
from apex_zmq.networks import observation_ops
from apex_zmq.networks.network import MOST_DEVIATIONS, Network
from apex_zmq.networks.normalized_layers import NormalizedLayers
from apex_zmq.networks.policy_and_critics import SquashedGaussianPolicy, dense_widths
from apex_zmq.networks.task_scales import MOST_VALUE, TaskScales
from apex_zmq.networks.torsos import Torso
from apex_zmq.spaces.actions import BoxActions
from apex_zmq.spaces.observations import ObservationSpace
from apex_zmq.spaces.spaces import Spaces

ATOMS = 64
_FIRST_TEMPERATURE = 0.2  # a policy that is greedy sooner settles on the first gait that it finds
_USUAL_FEATURES_PER_ACTION, _MOST_ACTION_GAIN = 3, 4.0
_NORMAL_SIZE = math.sqrt(2 / math.pi)  # the mean absolute value of a standard normal number


class CategoricalCritics(nn.Module):
    """Several networks that share a torso, and give the logits of each atom of Z(s, a)."""

    atoms: Tensor
    action_middle: Tensor

    def __init__(
        self, torso: Torso, widths: tuple[int, ...], actions: BoxActions, count: int
    ) -> None:
        super().__init__()
        self.torso = torso
        self.layers = NormalizedLayers(count, (torso.features + len(actions.low), *widths, ATOMS))
        self.register_buffer("atoms", torch.linspace(-MOST_VALUE, MOST_VALUE, ATOMS), False)
        # Among many observed numbers, the few of an action would hardly be noticed.
        ratio = torso.features / len(actions.low) / _USUAL_FEATURES_PER_ACTION
        self._action_gain = min(max(ratio, 1), _MOST_ACTION_GAIN)
        # A distant bound would drown the observation.
        self.register_buffer("action_middle", torch.tensor(actions.stored_middle).float())

    def forward(self, features: Tensor, action: Tensor, *, frozen: bool = False) -> Tensor:
        """Returns [count, B, atoms] logits. With `frozen`, only the action gets a gradient."""
        action = (action - self.action_middle) * self._action_gain
        inputs = [features.detach() if frozen else features, action]
        return self.layers(torch.cat(inputs, dim=1), frozen=frozen)

    def values(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self.atoms


class _PolicyHead(NormalizedLayers):
    def forward(self, x: Tensor, *, frozen: bool = False) -> Tensor:
        return super().forward(x, frozen=frozen).squeeze(0)


class AdaptiveSacNetwork(Network):
    """The caller applies `normalize` to observations, for the policy and for the critics."""

    usual_size: Tensor  # of each standardized number in an observation
    gain: Tensor

    def __init__(
        self, config: Config, spaces: Spaces, critics: int, n_step: int, normalized: bool
    ) -> None:
        space: ObservationSpace = spaces.observation
        actions, stack = spaces.action, config.env.frame_stack
        assert isinstance(actions, BoxActions)
        super().__init__(space, stack, normalized)
        widths = dense_widths(config.network)
        bare = config.network.model_copy(update={"hidden": (), "head_hidden": ()})
        policy = SquashedGaussianPolicy(
            config.model_copy(update={"network": bare}), space, actions, normalized
        )
        self.policy = policy
        policy.head = _PolicyHead(1, (policy.torso.features, *widths, 2 * len(actions.low)))
        self.average = copy.deepcopy(policy).requires_grad_(False)
        torso = Torso(bare, space, stack, normalized)
        self.critics = CategoricalCritics(torso, widths, actions, critics)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(_FIRST_TEMPERATURE)))
        self.scales = TaskScales(n_step)
        if self.observations is not None:
            for name in ("usual_size", "gain"):
                self.register_buffer(name, torch.ones(self.observations.mean.shape))

    def normalize(self, observation: Tensor) -> Tensor:
        """Standardizes observations, and shrinks those numbers that are seldom off their mean.

        Standardizing alone magnifies rare events, such as contacts, until they drown the rest.
        """
        if self.observations is None:
            return observation
        centred = self._centred(observation)
        return (centred * self.gain).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def measure_sizes(self, observation: Tensor) -> Tensor:
        """Returns the mean absolute value of each standardized number, for `absorb_sizes`."""
        assert self.observations is not None
        return self._centred(observation).abs().mean(0) / self.observations.std

    def absorb_sizes(self, sizes: Tensor) -> None:
        assert self.observations is not None
        self.usual_size.lerp_(sizes, self.scales.averaging_rate)
        self.gain.copy_((self.usual_size / _NORMAL_SIZE).clamp(max=1) / self.observations.std)

    def rescale_weights(self) -> None:
        for layers in (self.policy.head, self.critics.layers):
            assert isinstance(layers, NormalizedLayers)
            layers.rescale_weights()

    def _centred(self, observation: Tensor) -> Tensor:
        assert self.observations is not None
        return observation_ops.as_floats(observation, self.space) - self.observations.mean.float()
