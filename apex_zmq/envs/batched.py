"""Simulators that step many environments in one call: Gymnasium's `VectorEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs import atari, hangs
from apex_zmq.envs.checks import expect_result, find_glitches, look_up
from apex_zmq.envs.groups import FAULTS, Fault, Group, Task, close_quietly, fault_of
from apex_zmq.envs.make import find_spec
from apex_zmq.envs.spaces import expect_spaces
from apex_zmq.errors import MalformedError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step
from apex_zmq.system import watchdog

Batched = VectorEnv[Any, Any, Any]


def make_batched(settings: EnvSettings, count: int) -> Batched | None:
    """Returns the environment's own vector version, if it has one that this config can use."""
    spec = find_spec(settings.id)
    if settings.wrappers or settings.action_mask in ("info", "method"):
        return None
    if atari.is_preprocessed(spec, settings):
        return atari.make_vector(spec, settings, count)
    is_wrapped = spec.additional_wrappers or settings.info_metrics or atari.is_atari(spec)
    if not spec.vector_entry_point or is_wrapped:
        return None
    kwargs: dict[str, Any] = settings.kwargs
    batched = gym.make_vec(spec.id, count, **kwargs)
    if batched.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return batched
    batched.close()
    return None


class BatchedGroup(Group):
    """Its environments start, step and fail together. One that gets no action repeats its last."""

    def __init__(self, task: Task, count: int, batched: Batched) -> None:
        super().__init__(task, count)
        self._batched: Batched | None = batched
        self._envs = np.arange(count)
        self._has_ended = np.zeros(count, bool)
        self._lives = np.zeros(count)
        self._actions = np.zeros((count, *task.spaces.action.stored.shape))
        spaces = (batched.single_observation_space, batched.single_action_space)
        expect_spaces(task.settings, *spaces, task.spaces)

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        if not (len(envs) or self._seeds):
            return self.task.no_rows()
        if len(envs) == self.count:
            self._actions = actions
        elif len(envs):
            self._actions = self._actions.astype(actions.dtype)
            self._actions[envs] = actions
        watch = hangs.watch(self.task.hung_seconds)
        try:
            watch.call = object()
            step = self._reset() if self._seeds else self._step()
        except FAULTS as error:
            watch.call = None
            return self._drop(fault_of(0, error))
        watch.call = None
        watchdog.beat()
        for glitch in find_glitches(self.task.spaces, step).values():
            return self._drop(Fault(0, f"returned {glitch}"))
        return step

    def close(self) -> None:
        batched, self._batched = self._batched, None
        if batched is not None:
            close_quietly(batched, self.task.hung_seconds)

    def _reset(self) -> Step:
        settings, seed, self._seeds = self.task.settings, next(iter(self._seeds.values())), {}
        self._batched = self._batched or make_batched(settings, self.count)
        assert self._batched is not None
        observations, info = expect_result(settings.id, "reset", self._batched.reset(seed=seed))
        self._has_ended[:], self._lives[:] = False, info.get("lives", 0)
        flags = np.full(self.count, FIRST, np.uint8)
        return self._rows(observations, np.zeros(self.count), flags, info)

    def _step(self) -> Step:
        assert self._batched is not None
        settings = self.task.settings
        result = self._batched.step(self.task.spaces.action.decode(self._actions))
        observations, rewards, terminated, truncated, info = expect_result(
            settings.id, "step", result
        )
        flags = self._has_ended * FIRST + terminated * TERMINATED + truncated * TRUNCATED
        if settings.life_loss_terminal and "lives" in info:
            lives = np.where(info.get("_lives", True), info["lives"], self._lives)
            flags += ((lives < self._lives) & ~self._has_ended) * LIFE_LOST
            self._lives = lives
        self._has_ended = terminated | truncated
        return self._rows(observations, rewards.astype(np.float64), flags.astype(np.uint8), info)

    def _rows(self, observations: Any, rewards: Any, flags: Any, info: dict[str, Any]) -> Step:
        names = self.task.settings.metrics
        numbers = np.full((self.count, len(names)), np.nan)
        try:
            for column, name in enumerate(names):
                if (values := look_up(info, name)) is not None:
                    numbers[:, column] = np.where(info.get(f"_{name}", True), values, np.nan)
            observation = self.task.spaces.observation.encode(observations)
        except ValueError as error:
            raise MalformedError(f"{self.task.settings.id} returned {error}") from None
        return Step(observation, rewards, flags, self._envs, numbers)

    def _drop(self, fault: Fault) -> Step:
        self.faults += [fault._replace(env=env) for env in range(self.count)]
        self.close()
        return self.task.no_rows()
