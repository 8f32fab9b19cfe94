"""Encodes MiniGrid's cell codes and mission text as zeros and ones."""

import functools
import importlib
import zlib
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.imports import require

_CODES = (11, 6, 3)  # a cell's objects, colours and states
_DIRECTIONS = 4
_MISSION_BITS = 128


def register(name: str) -> None:
    """Imports MiniGrid, which registers its environments, if `name` is one of them."""
    if name.startswith(("MiniGrid-", "BabyAI-")):
        require("minigrid", f"env.id: {name}", "minigrid")
        importlib.import_module("minigrid")


def adapt(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Wraps a MiniGrid environment so that it observes only numbers, and leaves any other."""
    space = env.observation_space
    if not isinstance(space, gym.spaces.Dict):
        return env
    if type(space.get("mission")).__name__ != "MissionSpace":
        return env
    has_codes = set(space) == {"image", "direction", "mission"} and not _is_redrawn(env)
    return OneHot(env) if has_codes else HashedMission(env)


def _is_redrawn(env: gym.Env[Any, Any]) -> bool:
    """Returns whether a wrapper has replaced each cell's (object, colour, state), as by pixels."""
    spaces: Any = env.observation_space
    shape, layer = spaces["image"].shape, env
    while isinstance(layer, gym.Wrapper):
        if "tile_size" in vars(layer) or type(layer).__name__ == "SymbolicObsWrapper":
            return True
        layer = layer.env
    return len(shape) != 3 or shape[2] != len(_CODES)


class HashedMission(gym.ObservationWrapper[dict[str, Any], Any, Any]):
    """Replaces the mission by its hashed words, and leaves the other parts."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        spaces: Any = env.observation_space
        bits = gym.spaces.MultiBinary(_MISSION_BITS)
        self.observation_space = gym.spaces.Dict({**spaces, "mission": bits})

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        bits = np.zeros(_MISSION_BITS, np.int8)
        bits[_mission_bits(observation["mission"])] = 1
        return {**observation, "mission": bits}


class OneHot(gym.ObservationWrapper[np.ndarray, Any, Any]):
    """Observes one vector: one-hot cell codes and direction, then the mission's hashed words."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        spaces: Any = env.observation_space
        widths = np.broadcast_to(_CODES, spaces["image"].shape).ravel()
        self._offsets = widths.cumsum() - widths
        self._view_size = int(widths.sum())
        size = self._view_size + _DIRECTIONS + _MISSION_BITS
        self.observation_space = gym.spaces.Box(0, 1, (size,), np.uint8)
        self._blank = np.zeros(size, np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        vector = self._blank.copy()
        vector[self._offsets + observation["image"].ravel()] = 1
        vector[self._view_size + observation["direction"]] = 1
        vector[-_MISSION_BITS:][_mission_bits(observation["mission"])] = 1
        return vector


@functools.lru_cache(1024)
def _mission_bits(mission: str) -> list[int]:
    """Hashes each word with its position, so "red key, blue door" is not "blue key, red door"."""
    words = (f"{place} {word}" for place, word in enumerate(mission.split()))
    return [zlib.crc32(word.encode()) % _MISSION_BITS for word in words]
