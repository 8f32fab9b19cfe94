"""Simulators that step many environments in one call: Gymnasium's `VectorEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs import atari, hangs
from apex_zmq.envs.checks import find_glitches, look_up
from apex_zmq.envs.groups import FAULTS, Fault, Group, Task, close_quietly, fault_of
from apex_zmq.envs.make import find_spec, make_simulator
from apex_zmq.envs.spaces import expect_spaces, random_actions
from apex_zmq.envs.vector import Info, Simulator, to_numpy
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step
from apex_zmq.system import watchdog


def make_batched(settings: EnvSettings, count: int) -> Simulator | None:
    """Returns a Gymnasium environment's own vector version, if it has one that this
    config can use.
    """
    spec = find_spec(settings.id)
    if settings.wrappers or settings.action_mask in ("info", "method"):
        return None
    if atari.is_preprocessed(spec, settings):
        return Simulator(atari.make_vector(spec, settings, count), settings)
    is_wrapped = spec.additional_wrappers or settings.info_metrics or atari.is_atari(spec)
    if not spec.vector_entry_point or is_wrapped:
        return None
    kwargs: dict[str, Any] = settings.kwargs
    batched = gym.make_vec(spec.id, count, **kwargs)
    if batched.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return Simulator(batched, settings)
    batched.close()
    return None


class BatchedGroup(Group):
    """Its environments start, step and fail together. One that gets no action repeats its last.

    Where the simulator does not spend a step on its resets, the new episodes' first rows come from
    a call of their own, and the other environments' actions wait for theirs.
    """

    def __init__(
        self, task: Task, count: int, simulator: Simulator | None = None, *, render: bool = False
    ) -> None:
        """Without a `simulator`, one is built at the start, when its seed is known."""
        super().__init__(task, count)
        self._simulator, self._render = simulator, render
        self._is_due = False  # whether actions have come since the latest step
        self._rng = np.random.default_rng(0)

    @property
    def first(self) -> Any:
        return self._simulator

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        if len(envs):
            self._is_due, self._actions[envs], self._is_unanswered[envs] = True, actions, False
        if not (self._seeds or (self._is_due and self._simulator)):
            return self.task.no_rows()
        watch = hangs.watch(self.task.hung_seconds)
        try:
            watch.call = object()
            step = self._reset() if self._seeds else self._advance()
        except FAULTS as error:
            watch.call = None
            return self._drop(fault_of(0, error))
        watch.call = None
        watchdog.beat()
        for glitch in find_glitches(self.task.spaces, step).values():
            return self._drop(Fault(0, f"returned {glitch}"))
        return step if len(self._envs) == self.count else step.select(step.envs < self.count)

    def close(self) -> None:
        simulator, self._simulator = self._simulator, None
        if simulator is not None:
            close_quietly(simulator, self.task.hung_seconds)

    def _reset(self) -> Step:
        seed, self._seeds = next(iter(self._seeds.values())), {}
        simulator = self._simulator = self._simulator or self._build(seed)
        settings, spaces, count = self.task.settings, self.task.spaces, simulator.count
        expect_spaces(settings, simulator.observation_space, simulator.action_space, spaces)
        if count < self.count:
            raise ConfigError(
                f"{settings.id} has {count} environments, and {self.count} are needed"
            )
        self._envs, self._is_due = np.arange(count), False
        self._actions = np.zeros((count, *spaces.action.stored.shape), spaces.action.stored.dtype)
        self._has_ended, self._is_unanswered = np.zeros((2, count), bool)
        self._lives = np.zeros(count)
        stored = spaces.observation.stored
        self._shown = np.zeros((count, *stored.shape), stored.dtype)  # the latest observations
        return self._first_rows(*simulator.reset(seed), np.ones(count, bool))

    def _build(self, seed: int) -> Simulator:
        settings = self.task.settings
        if self.task.spaces.is_batched:
            return make_simulator(settings, self.count, seed, render=self._render)
        simulator = make_batched(settings, self.count)
        assert simulator is not None
        return simulator

    def _advance(self) -> Step:
        simulator, settings, spaces = self._simulator, self.task.settings, self.task.spaces
        assert simulator is not None
        if not simulator.resets_at_next_step and self._has_ended.any():
            ended, self._has_ended = self._has_ended, np.zeros_like(self._has_ended)
            return self._first_rows(*simulator.restart(ended), ended)
        if settings.is_masked and (idle := self._is_unanswered).any():  # the last may be masked now
            self._actions[idle] = random_actions(spaces, self._shown[idle], self._rng)
        result, self._is_due = simulator.step(spaces.action.decode(self._actions)), False
        observations, rewards, terminated, truncated, info = result
        flags = self._has_ended * FIRST + terminated * TERMINATED + truncated * TRUNCATED
        if settings.life_loss_terminal and "lives" in info:
            lives = self._column(info, "lives", self._lives)
            flags += ((lives < self._lives) & ~self._has_ended) * LIFE_LOST
            self._lives = lives
        rewards[self._has_ended], self._has_ended = 0, terminated | truncated
        step = self._rows(observations, rewards, flags.astype(np.uint8), info)
        if step.info.size and "final_info" in info:
            step.info[self._has_ended] = self._numbers(info["final_info"])[self._has_ended]
        self._shown, self._is_unanswered[:] = step.observation, True
        return step

    def _first_rows(self, observations: Any, info: Info, are_new: np.ndarray) -> Step:
        count = len(are_new)
        step = self._rows(observations, np.zeros(count), np.full(count, FIRST, np.uint8), info)
        self._lives[are_new] = self._column(info, "lives", 0)[are_new]
        if self.task.settings.is_masked:
            self._shown = np.where(are_new[:, None], step.observation, self._shown)
        self._is_unanswered |= are_new
        return step.select(are_new)

    def _rows(self, observations: Any, rewards: Any, flags: Any, info: Info) -> Step:
        try:
            observation = self.task.spaces.observation.encode(observations)
            if len(observation) != len(flags):
                raise ValueError(f"{len(observation)} observations; expected {len(flags)}")
            return Step(observation, rewards, flags, self._envs, self._numbers(info))
        except ValueError as error:
            raise MalformedError(f"{self.task.settings.id} returned {error}") from None

    def _numbers(self, info: Info) -> np.ndarray:
        names = self.task.settings.metrics
        numbers = np.empty((len(self._envs), len(names)))
        for column, name in enumerate(names):
            numbers[:, column] = self._column(info, name, np.nan)
        return numbers

    def _column(self, info: Info, name: str, absent: Any) -> np.ndarray:
        """Returns a value of the info for each environment. `_name` says which ones gave it."""
        column = np.full(len(self._envs), absent, float)
        if (values := look_up(info, name)) is not None:
            outer, dot, key = ("", "", name) if name in info else name.rpartition(".")
            is_given = look_up(info, f"{outer}{dot}_{key}")
            where = True if is_given is None else to_numpy(is_given)
            np.copyto(column, to_numpy(values), "unsafe", where)
        return column

    def _drop(self, fault: Fault) -> Step:
        self.faults += [fault._replace(env=env) for env in range(self.count)]
        self.close()
        return self.task.no_rows()
