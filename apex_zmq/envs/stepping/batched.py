"""Simulators that step many environments in one call: Gymnasium's `VectorEnv`."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.variables import expand
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.envpool_tasks import ENVPOOL
from apex_zmq.envs.building.make import find_spec, make_simulator
from apex_zmq.envs.stepping import hangs
from apex_zmq.envs.stepping.checks import find_glitches, look_up
from apex_zmq.envs.stepping.steppers import (
    EXECUTED,
    FAULTS,
    Fault,
    Stepper,
    Task,
    close_quietly,
    encode_executed,
    fault_of,
)
from apex_zmq.envs.stepping.vector import Info, Simulator, to_numpy
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step
from apex_zmq.nests import map_arrays
from apex_zmq.spaces.spaces import expect_spaces, random_actions
from apex_zmq.system import watchdog


def is_emulated(settings: EnvSettings) -> bool:
    """Returns whether ale-py's vector emulator steps the environments."""
    is_game = atari.is_preprocessed(find_spec(settings.id), settings)
    return is_game and not _needs_single_envs(settings)


def has_threads(settings: EnvSettings) -> bool:
    """Returns whether the simulator steps on threads of its own, as many as its `num_threads`."""
    return is_emulated(settings) or settings.id.startswith(f"{ENVPOOL}:")


def _needs_single_envs(settings: EnvSettings) -> bool:
    return bool(settings.wrappers) or settings.action_mask in ("info", "method")


def make_batched(settings: EnvSettings, count: int) -> Simulator | None:
    """Returns the vector version of a Gymnasium environment, if one suits the config."""
    spec = find_spec(settings.id)
    if is_emulated(settings):
        return Simulator(atari.make_vector(spec, settings, count), settings)
    if _needs_single_envs(settings):
        return None
    is_wrapped = spec.additional_wrappers or settings.info_metrics or atari.is_atari(spec)
    if not spec.vector_entry_point or is_wrapped:
        return None
    batched = gym.make_vec(spec.id, count, **expand(settings.kwargs, "env.kwargs"))
    if batched.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return Simulator(batched, settings)
    batched.close()
    return None


class BatchedStepper(Stepper):
    """Steps one `VectorEnv`, whose environments start, step and fail together.

    An environment that gets no action repeats its last one. If the simulator does not spend a step
    on a reset, an extra call of `step` returns only the new episodes' first observations. The other
    environments' actions are kept until the call after that.
    """

    def __init__(
        self, task: Task, count: int, simulator: Simulator | None = None, *, render: bool = False
    ) -> None:
        """Wraps `simulator`. Without one, the first reset builds it, once the seed is known."""
        super().__init__(task, count)
        self._simulator, self._render = simulator, render
        self._is_due = False  # whether actions have come since the latest step
        self._rng = np.random.default_rng(0)

    @property
    def first(self) -> Any:
        return self._simulator

    def begin_step(self, envs: np.ndarray, actions: np.ndarray) -> None:
        """Starts a step in the background, on ale-py. The next `step` needs no actions."""
        self._take(envs, actions)
        simulator: Any = self._simulator
        simulator.env.begin_step(self.task.spaces.action.decode(self._actions))

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        if len(envs):
            self._take(envs, actions)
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

    def _take(self, envs: np.ndarray, actions: np.ndarray) -> None:
        self._actions[envs] = actions
        self._is_unanswered[envs] = False
        self._is_due = True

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
        idle = self._is_unanswered
        if settings.is_masked and idle.any():  # their last actions may be masked by now
            self._actions[idle] = random_actions(spaces, self._shown[idle], self._rng)
        actions = spaces.action.decode(self._actions)
        observations, rewards, terminated, truncated, info = simulator.step(actions)
        self._is_due = False
        flags = self._has_ended * FIRST + terminated * TERMINATED + truncated * TRUNCATED
        if settings.life_loss_terminal and "lives" in info:
            lives = self._column(info, "lives", self._lives)
            flags += ((lives < self._lives) & ~self._has_ended) * LIFE_LOST
            self._lives = lives
        rewards[self._has_ended] = 0  # those environments have only been reset
        self._has_ended = terminated | truncated
        step = self._rows(observations, rewards, flags.astype(np.uint8), info)
        if step.info.size and "final_info" in info:
            step.info[self._has_ended] = self._numbers(info["final_info"])[self._has_ended]
        has_final = "final_info" in info
        self._note_executed(info, (flags & FIRST == 0) & ~(self._has_ended & has_final))
        if has_final:
            self._note_executed(info["final_info"], self._has_ended)
        self._shown, self._is_unanswered[:] = step.observation, True
        return step

    def _note_executed(self, info: Info, has_stepped: np.ndarray) -> None:
        if not isinstance(info, Mapping) or EXECUTED not in info:
            return
        batch = map_arrays(to_numpy, info[EXECUTED])
        is_given = has_stepped & to_numpy(info.get(f"_{EXECUTED}", True))
        try:
            for env in np.flatnonzero(is_given[: self.count]).tolist():
                if (action := map_arrays(itemgetter(env), batch)) is not None:
                    self.executed[env] = encode_executed(self.task.spaces, action)
        except ValueError as error:
            raise MalformedError(f"{self.task.settings.id} returned {error}") from None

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
        """Returns the info's value `name` for each environment, or `absent` where it gave none.

        At each level of Gymnasium's vector info, `_key` says which environments gave `key`.
        """
        column = np.full(len(self._envs), absent, float)
        if (values := look_up(info, name)) is not None:
            where = np.ones(len(column), bool)
            for key in [name] if name in info else name.split("."):
                where, info = where & to_numpy(info.get(f"_{key}", True)), info[key]
            np.copyto(column, to_numpy(values), "unsafe", where)
        return column

    def _drop(self, fault: Fault) -> Step:
        self.faults += [fault._replace(env=env) for env in range(self.count)]
        self.close()
        return self.task.no_rows()
