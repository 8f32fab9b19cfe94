"""The spaces that a config declares for `env.id: external`, as Gymnasium's."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building import masks
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.actions import describe_actions
from apex_zmq.spaces.masks import KEY, choices_of

_TYPES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def declared_spaces(settings: EnvSettings) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Returns the observation space, with any mask that comes in the info, and the action space."""
    observations = _space(settings.observation_space, "env.observation_space")
    actions = _space(settings.action_space, "env.action_space")
    if settings.action_mask in ("info", "method"):
        choices = choices_of(describe_actions(settings.id, actions))
        observations = masks.beside_mask(observations, choices)
    return observations, actions


class StandIn(gym.Env[Any, Any]):
    """Gives random observations of the declared space, so that `check` drives no device."""

    def __init__(self, settings: EnvSettings) -> None:
        self.observation_space, self.action_space = declared_spaces(settings)
        self._is_masked = settings.is_masked

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation = self.observation_space.sample()
        if self._is_masked:
            observation[KEY] = np.ones_like(observation[KEY])
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.reset()[0], 0.0, False, False, {}


def _space(declared: Any, key: str) -> gym.Space[Any]:
    if not isinstance(declared, Mapping) or declared.get("type") not in _TYPES:
        raise ConfigError(
            f"{key}: expected a type of {', '.join(_TYPES)}, with its arguments in Gymnasium, as "
            f"in {{type: Discrete, n: 2}}; not {declared!r}"
        )
    kind, arguments = declared["type"], {k: v for k, v in declared.items() if k != "type"}
    try:
        if kind == "Box":
            return _box(**arguments)
        if kind not in ("Dict", "Tuple"):
            return getattr(gym.spaces, kind)(**arguments)
        parts = arguments["spaces"] if [*arguments] == ["spaces"] else arguments
        if kind == "Dict":
            return gym.spaces.Dict({k: _space(x, f"{key}.{k}") for k, x in dict(parts).items()})
        return gym.spaces.Tuple(_space(x, f"{key}.{i}") for i, x in enumerate(parts))
    except ConfigError:
        raise
    except (TypeError, ValueError, AssertionError, OverflowError) as error:
        cause = str(error).replace("_box()", "Box")
        raise ConfigError(f"{key}: no {kind} has the arguments {arguments}: {cause}") from None


def _box(low: Any = None, high: Any = None, shape: Any = None, dtype: str = "float32") -> Any:
    """Makes a Box, in which null is no bound, or for integers that of their type."""
    is_whole = np.dtype(dtype).kind in "iu"
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_whole else (-np.inf, np.inf)
    bounds = [
        np.where(np.equal(bound, None), limit, np.array(bound, object)).astype(dtype)  # type: ignore[call-overload]
        for bound, limit in zip((low, high), limits, strict=True)
    ]
    if shape is None and not any(bound.ndim for bound in bounds):
        raise ValueError("it needs a shape")
    shape = np.broadcast(*bounds).shape if shape is None else shape
    low, high = (np.broadcast_to(bound, shape).copy() for bound in bounds)
    return gym.spaces.Box(low, high, dtype=np.dtype(dtype))
