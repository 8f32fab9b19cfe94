"""Action masks. Wherever an environment gives one, it becomes a part of the observation.

The mask is thus stored in the replay, and reaches exploration, targets, evaluation and exports.
"""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from apex_zmq.errors import MalformedError
from apex_zmq.spaces.actions import ActionSpace, describe_actions
from apex_zmq.spaces.masks import KEY, choices_of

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
    """Returns where an environment keeps its action mask. `info` is what its `reset` returned."""
    if not describe_actions(env_id, actions).mask_counts:
        return "none"
    if isinstance(observations, gym.spaces.Dict) and KEY in observations.spaces:
        return "observation"
    if has_method:
        return "method"
    return "info" if KEY in info else "none"


def method_of(env: Any) -> Any:
    """Returns the method `action_masks` of an environment or of one that it wraps, or None."""
    while not hasattr(env, _METHOD):
        if isinstance(env, SyncVectorEnv | AsyncVectorEnv):
            # Asking for what is not there would end an AsyncVectorEnv's workers.
            has_it = all(env.call("has_wrapper_attr", _METHOD))
            return functools.partial(env.call, _METHOD) if has_it else None
        if not (isinstance(env, gym.Wrapper | VectorEnv) and hasattr(env, "env")):
            return None
        env = env.env
    return getattr(env, _METHOD)


def needs_wrapper(source: str, observations: gym.Space[Any]) -> bool:
    """Returns whether `MaskObserved` must turn the mask into one flat array in the observation."""
    if source == "observation" and isinstance(observations, gym.spaces.Dict):
        return isinstance(observations.spaces.get(KEY), gym.spaces.Dict | gym.spaces.Tuple)
    return source in ("info", "method")


def beside_mask(observations: gym.Space[Any], choices: int) -> gym.spaces.Dict:
    return gym.spaces.Dict({"observation": observations, KEY: gym.spaces.MultiBinary(choices)})


class MaskReader:
    """Flattens an environment's action mask, which may be nested as the action space is."""

    def __init__(self, name: str, actions: gym.Space[Any] | ActionSpace) -> None:
        self._name = name
        self.actions = (
            describe_actions(name, actions) if isinstance(actions, gym.Space) else actions
        )
        self.size = choices_of(self.actions)

    def flatten(self, mask: Any) -> np.ndarray:
        """Returns a 0 or 1 for each choice of each discrete sub-action. None gives all ones."""
        try:
            return self.read(mask)
        except ValueError as error:
            raise MalformedError(f"{self._name} returned {error}") from None

    def read(self, mask: Any) -> np.ndarray:
        """Is `flatten`, but raises ValueError."""
        try:
            if mask is None:
                flat = np.ones(self.size)
            elif self.actions.nest and _is_nested(mask):
                flat = self.actions.nest.flatten_mask(mask)
            else:
                flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        except (LookupError, TypeError, ValueError):
            raise ValueError("an action mask that is not nested as its action space is") from None
        if flat.dtype.kind in "SU":
            raise ValueError("an action mask of text; expected numbers")
        if len(flat) != self.size:
            raise ValueError(f"an action mask of {len(flat)} entries; expected {self.size}")
        return (flat != 0).astype(np.int8)


def _is_nested(mask: Any) -> bool:
    is_sequence = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    return is_sequence or isinstance(mask, Mapping)


class MaskObserved(gym.Wrapper[Any, Any, Any, Any]):
    """Makes each observation a dict of the environment's `observation` and a flat `action_mask`.

    If the observation has a nested mask already, that mask is only flattened.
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
