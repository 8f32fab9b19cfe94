"""Several environments that step together and speak in rows."""

from typing import Any

import numpy as np

from apex_zmq import pulse
from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs.make import make_vector
from apex_zmq.envs.spaces import describe_spaces
from apex_zmq.errors import RunError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step


class Environments:
    def __init__(self, settings: EnvSettings, count: int) -> None:
        self._settings = settings
        self._envs = make_vector(settings, count)
        self.count = count
        self.spaces = describe_spaces(
            settings.id, self._envs.single_observation_space, self._envs.single_action_space
        )
        self._ended = np.zeros(count, bool)
        self._lives = np.zeros(count)
        self.reports_lives = False

    def reset(self, seed: int) -> Step:
        """Environment i gets `seed + i`, which must stay below 2**31."""
        observations, info = self._envs.reset(seed=seed)
        self._ended[:] = False
        self.reports_lives = "lives" in info
        self._lives[:] = info.get("lives", 0)
        return self._step(observations, np.zeros(self.count), np.full(self.count, FIRST))

    def step(self, actions: np.ndarray) -> Step:
        """An environment whose episode has just ended ignores its action, and resets."""
        result = self._envs.step(self.spaces.action.decode(actions))
        observations, rewards, terminated, truncated, info = result
        flags = self._ended * FIRST + terminated * TERMINATED + truncated * TRUNCATED
        if self._settings.life_loss_terminal and "lives" in info:
            lives = np.where(info.get("_lives", True), info["lives"], self._lives)
            flags += ((lives < self._lives) & ~self._ended) * LIFE_LOST
            self._lives = lives
        self._ended = terminated | truncated
        return self._step(observations, rewards, flags)

    def close(self) -> None:
        self._envs.close()

    def _step(self, observations: Any, rewards: np.ndarray, flags: np.ndarray) -> Step:
        pulse.beat()
        step = Step(
            self.spaces.observation.encode(observations),
            rewards.astype(np.float64),
            flags.astype(np.uint8),
        )
        for name, values in (("reward", step.reward), ("observation", step.observation)):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise RunError(f"{self._settings.id} returned a NaN or infinite {name}")
        return step
