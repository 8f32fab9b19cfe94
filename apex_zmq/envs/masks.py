"""Action masks. Wherever an environment gives one, it becomes a part of the observation.

So it is stored with each row, and reaches exploration, targets, evaluation and exported policies.
"""

from collections.abc import Mapping
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from apex_zmq.envs.actions import ActionSpace, describe_actions
from apex_zmq.envs.observations import Composite, ObservationSpace
from apex_zmq.errors import ConfigError, MalformedError

KEY = "action_mask"
_METHOD = "action_masks"

Source = Literal["observation", "info", "method", "none"]


def find_source(
    env_id: str,
    observations: gym.Space[Any],
    actions: gym.Space[Any],
    info: Mapping[str, Any],
    *,
    has_method: bool,
) -> Source:
    """Returns where an environment keeps its action mask. `info` is that of a reset."""
    if not describe_actions(env_id, actions).mask_counts:
        return "none"
    if isinstance(observations, gym.spaces.Dict) and KEY in observations.spaces:
        return "observation"
    if has_method:
        return "method"
    return "info" if KEY in info else "none"


def method_of(env: Any) -> Any:
    """Returns the `action_masks` of an environment or of one that it wraps, or else None."""
    while not hasattr(env, _METHOD) and isinstance(env, gym.Wrapper | VectorWrapper):
        env = env.env
    return getattr(env, _METHOD, None)


def needs_wrapper(source: str, observations: gym.Space[Any]) -> bool:
    """Returns whether the mask is anything but one array in the observation."""
    if source == "observation" and isinstance(observations, gym.spaces.Dict):
        return isinstance(observations.spaces.get(KEY), gym.spaces.Dict | gym.spaces.Tuple)
    return source in ("info", "method")


def count_choices(env_id: str, actions: gym.Space[Any]) -> int:
    return _choices(describe_actions(env_id, actions))


def beside_mask(observations: gym.Space[Any], choices: int) -> gym.spaces.Dict:
    return gym.spaces.Dict({"observation": observations, KEY: gym.spaces.MultiBinary(choices)})


class MaskReader:
    """Reads a mask that is flat, or that is nested as the action space is."""

    def __init__(self, name: str, actions: gym.Space[Any]) -> None:
        self._name, self.actions = name, describe_actions(name, actions)
        self.size = _choices(self.actions)

    def flatten(self, mask: Any) -> np.ndarray:
        """Returns one entry for each choice of each discrete part. None allows them all."""
        try:
            if mask is None:
                flat = np.ones(self.size)
            elif self.actions.nest and _is_nested(mask):
                flat = self.actions.nest.flatten_mask(mask)
            else:
                flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        except (LookupError, TypeError, ValueError):
            raise MalformedError(
                f"{self._name} returned an action mask that is not nested as its action space is"
            ) from None
        if len(flat) != self.size:
            raise MalformedError(
                f"{self._name} returned an action mask of {len(flat)} entries; expected {self.size}"
            )
        return (flat != 0).astype(np.int8)


def _is_nested(mask: Any) -> bool:
    is_sequence = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    return is_sequence or isinstance(mask, Mapping)


class MaskObserved(gym.Wrapper[Any, Any, Any, Any]):
    """Its observations are {"observation": the environment's, "action_mask": ...}.

    A nested mask that is in the observation already is flattened in its place.
    """

    def __init__(self, env: gym.Env[Any, Any], name: str, source: str) -> None:
        super().__init__(env)
        self._name, self._source, self._reader = name, source, MaskReader(name, env.action_space)
        space: Any = env.observation_space
        self.observation_space = beside_mask(space, self._reader.size)
        if source == "observation":
            flat = gym.spaces.MultiBinary(self._reader.size)
            self.observation_space = gym.spaces.Dict({**space.spaces, KEY: flat})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info, False), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = self._observe(observation, info, terminated or truncated)
        return observation, reward, terminated, truncated, info

    def _observe(self, observation: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        if self._source == "observation":
            return {**observation, KEY: self._reader.flatten(observation[KEY])}
        mask = self.env.get_wrapper_attr(_METHOD)() if self._source == "method" else info.get(KEY)
        if mask is None and not ended:
            raise MalformedError(f'{self._name} gave no info["{KEY}"] (env.action_mask)')
        return {"observation": observation, KEY: self._reader.flatten(mask)}


def with_mask(env_id: str, space: ObservationSpace, actions: ActionSpace) -> Composite:
    size = _choices(actions)
    for index, part in enumerate(space.parts if isinstance(space, Composite) else ()):
        if part.path == (KEY,) and part.leaf.kind == "vector" and part.leaf.stored.shape == (size,):
            assert isinstance(space, Composite)
            return Composite(parts=space.parts, dtype=space.dtype, mask=index)
    raise ConfigError(
        f"env.action_mask: the observation of {env_id} has no {KEY} that is a vector of {size}, "
        "one entry for each choice. A VectorEnv must join the masks of a nested action. If it is "
        "no mask, set env.action_mask to none"
    )


def mask_of(space: Composite, rows: np.ndarray) -> np.ndarray:
    """Returns the [E, choices] boolean mask of [E, ...] stored observations."""
    assert space.mask is not None
    mask = rows[:, space.spans[space.mask]]
    if space.dtype == "uint8":
        mask = mask.view(space.parts[space.mask].leaf.stored.dtype)
    return mask != 0


def allows_an_action(space: Composite, actions: ActionSpace, rows: np.ndarray) -> np.ndarray:
    """Returns, for each of [E, ...] stored observations, whether every part has a choice left."""
    starts = np.cumsum((0, *actions.mask_counts[:-1]))
    return np.asarray(np.logical_or.reduceat(mask_of(space, rows), starts, axis=1).all(axis=1))


def _choices(actions: ActionSpace) -> int:
    if not actions.mask_counts:
        raise ConfigError("env.action_mask: continuous actions cannot be masked; use none")
    return sum(actions.mask_counts)
