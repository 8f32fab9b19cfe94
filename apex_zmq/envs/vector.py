"""Several environments that step together and speak in rows."""

from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq import pulse
from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs.batching import make_vector
from apex_zmq.envs.infos import InfoMeans
from apex_zmq.envs.masks import allows_an_action
from apex_zmq.envs.observations import Composite
from apex_zmq.envs.spaces import describe_spaces
from apex_zmq.envs.workers import Workers
from apex_zmq.errors import RunError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step, is_step


class Environments:
    def __init__(
        self, settings: EnvSettings, count: int, parallel: bool | None = False, render: bool = False
    ) -> None:
        """With `render`, the first one can give pictures."""
        self._settings = settings
        envs = self._envs = make_vector(settings, count, parallel, render)
        self.count = count
        self.is_parallel = isinstance(envs, Workers)
        self.spaces = describe_spaces(
            settings.id,
            envs.single_observation_space,
            envs.single_action_space,
            masked=settings.is_masked,
        )
        self.infos = InfoMeans(settings.info_metrics, count)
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
        self.infos.note(info, self._ended)
        return self._step(observations, rewards, flags)

    @property
    def first(self) -> gym.Env[Any, Any]:
        """Needs `render`."""
        assert isinstance(self._envs, gym.vector.SyncVectorEnv)
        return self._envs.envs[0]

    def close(self) -> None:
        self._envs.close()

    def _step(self, observations: Any, rewards: np.ndarray, flags: np.ndarray) -> Step:
        pulse.beat()
        name, space = self._settings.id, self.spaces.observation
        step = Step(space.encode(observations), rewards.astype(np.float64), flags.astype(np.uint8))
        if not np.isfinite(step.reward).all():
            raise RunError(f"{name} returned a NaN or infinite reward")
        if not space.is_finite(step.observation):
            raise RunError(f"{name} returned a NaN or infinite observation")
        if isinstance(space, Composite) and space.mask is not None:
            going = step.observation[is_step(step.flags)]
            if not allows_an_action(space, self.spaces.action, going).all():
                raise RunError(f"{name} masks every action, in an episode that has not ended")
        return step
