"""Action masks. Wherever an environment gives one, it becomes a part of the observation.

So it is stored with each row, and reaches exploration, targets, evaluation and exported policies.
"""

from typing import Any, Literal

import gymnasium as gym
import numpy as np

from apex_zmq.envs.actions import ActionSpace, DiscreteActions, describe_actions
from apex_zmq.envs.observations import Composite, ObservationSpace
from apex_zmq.errors import ConfigError, MalformedError

KEY = "action_mask"
_METHOD = "action_masks"

Source = Literal["observation", "info", "method", "none"]


def find_source(env: gym.Env[Any, Any], info: dict[str, Any]) -> Source:
    """Returns where the environment keeps its action mask. `info` is that of a reset."""
    if isinstance(env.action_space, gym.spaces.Box):
        return "none"
    if isinstance(env.observation_space, gym.spaces.Dict) and KEY in env.observation_space.spaces:
        return "observation"
    if env.has_wrapper_attr(_METHOD):
        return "method"
    return "info" if KEY in info else "none"


class MaskObserved(gym.Wrapper[Any, Any, Any, Any]):
    """Its observations are {"observation": the environment's, "action_mask": ...}."""

    def __init__(self, env: gym.Env[Any, Any], name: str, source: Source) -> None:
        super().__init__(env)
        self._name, actions = name, describe_actions(name, env.action_space)
        self._source, self._size = source, _choices(actions)
        self.observation_space = gym.spaces.Dict(
            {"observation": env.observation_space, KEY: gym.spaces.MultiBinary(self._size)}
        )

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
        mask = self.env.get_wrapper_attr(_METHOD)() if self._source == "method" else info.get(KEY)
        if mask is None and not ended:
            raise MalformedError(f'{self._name} gave no info["{KEY}"] (env.action_mask)')
        if mask is None:
            mask = np.ones(self._size)
        flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(flat) != self._size:
            raise MalformedError(
                f"{self._name} returned an action mask of {len(flat)} entries; "
                f"expected {self._size}"
            )
        return {"observation": observation, KEY: (flat != 0).astype(np.int8)}


def with_mask(env_id: str, space: ObservationSpace, actions: ActionSpace) -> Composite:
    size = _choices(actions)
    for index, part in enumerate(space.parts if isinstance(space, Composite) else ()):
        if part.path == (KEY,) and part.leaf.kind == "vector" and part.leaf.stored.shape == (size,):
            assert isinstance(space, Composite)
            return Composite(parts=space.parts, dtype=space.dtype, mask=index)
    raise ConfigError(
        f"env.action_mask: the observation of {env_id} has no {KEY} that is a vector of {size}, "
        "one entry for each choice; mend it, or set env.action_mask to none"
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
    assert isinstance(actions, DiscreteActions)
    starts = np.cumsum((0, *actions.counts[:-1]))
    return np.asarray(np.logical_or.reduceat(mask_of(space, rows), starts, axis=1).all(axis=1))


def _choices(actions: ActionSpace) -> int:
    if not isinstance(actions, DiscreteActions):
        raise ConfigError("env.action_mask: continuous actions cannot be masked; use none")
    return sum(actions.counts)
