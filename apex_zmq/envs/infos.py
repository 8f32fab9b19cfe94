"""The numbers in `info` that a config makes into metrics."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.errors import RunError

_EPISODES = 100


class ChosenInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps `lives`, and the chosen numbers as floats, NaN where one is absent.

    The rest may be anything, and could be neither batched nor sent between processes.
    """

    def __init__(self, env: gym.Env[Any, Any], names: Sequence[str]) -> None:
        super().__init__(env)
        self._names = names

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        kept = _lives(info)
        for name in self._names:
            kept[name] = _number(info, name)
        return observation, reward, terminated, truncated, kept

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return observation, _lives(info)


def _lives(info: dict[str, Any]) -> dict[str, Any]:
    return {"lives": info["lives"]} if "lives" in info else {}


def _number(info: dict[str, Any], name: str) -> float:
    value: Any = info
    for key in [name] if name in info else name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    try:
        return math.nan if value is None else float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        raise RunError(f"env.info_metrics: {name} is {value!r:.100}, and no number") from None


class InfoMeans:
    """Of each name, the mean over the latest episodes of the last value that each gave."""

    def __init__(self, names: Sequence[str], envs: int) -> None:
        self._last = {name: np.full(envs, np.nan) for name in names}
        self._episodes: dict[str, deque[float]] = {name: deque(maxlen=_EPISODES) for name in names}

    def note(self, info: dict[str, Any], ended: np.ndarray) -> None:
        """`info` is a vector environment's."""
        for name, last in self._last.items():
            if name in info:
                given = info.get(f"_{name}", True) & np.isfinite(info[name])
                last[given] = info[name][given]
            self._episodes[name].extend(last[ended & np.isfinite(last)].tolist())
            last[ended] = np.nan

    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(seen) for name, seen in self._episodes.items() if seen}
