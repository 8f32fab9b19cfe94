"""A group is some environments that one process steps in turn.

An environment that raises, hangs or returns NaN gives no row. It is closed and reported as a fault,
and is built again when it is next started. `pool.py` decides when that is.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from apex_zmq.config.schema import Config, EnvSettings
from apex_zmq.envs import hangs
from apex_zmq.envs.checks import (
    as_number,
    expect_result,
    find_glitches,
    info_numbers,
)
from apex_zmq.envs.lineups import TAGS, Lineups
from apex_zmq.envs.make import make_single
from apex_zmq.envs.spaces import Spaces, expect_spaces
from apex_zmq.errors import ConfigError, MalformedError, describe_error
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step
from apex_zmq.system import watchdog

# `sys.exit` in a simulator's client is a fault too.
FAULTS = (Exception, SystemExit, hangs.HungError)


Order = tuple[int, Any]  # a slot, and its action as the environment takes it
Row = tuple[Any, Any, int, int, Any]  # the observation's copy, reward, flags, slot and info metrics


class Fault(NamedTuple):
    env: int
    cause: str  # one line, which follows the environment's id
    details: str = ""  # the traceback


class Task(NamedTuple):
    """All that a process needs to build and check an environment."""

    settings: EnvSettings
    spaces: Spaces
    hung_seconds: float
    lineups: Lineups | None = None  # of a PettingZoo game

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> "Task":
        lineups = Lineups.of(config.self_play, spaces.agents) if spaces.agents else None
        return cls(config.env, spaces, config.restart.hung_seconds, lineups)

    @property
    def seats(self) -> int:
        """Returns the slots of each environment: one for each agent that the policy can play."""
        return len(self.spaces.agents.learners) if self.spaces.agents else 1

    @property
    def metrics(self) -> tuple[str, ...]:
        if not (self.lineups and (agents := self.spaces.agents)):
            return self.settings.metrics
        returns = [f"return/{name}" for name in (*agents.learners, *agents.others)]
        return tuple(dict.fromkeys([*self.settings.metrics, *returns, *self.lineups.metrics]))

    def no_rows(self) -> Step:
        stored = self.spaces.observation.stored
        metrics = len(self.metrics) + (TAGS if self.lineups else 0)
        return Step(
            np.empty((0, *stored.shape), stored.dtype),
            np.empty(0),
            np.empty(0, np.uint8),
            np.empty(0, np.int64),
            np.empty((0, metrics)),
        )


class Group(ABC):
    def __init__(self, task: Task, count: int) -> None:
        self.task = task
        self.count = count
        self.faults: list[Fault] = []  # for the caller to take
        self.cpu_seconds = 0.0  # that other processes have spent on its environments
        self._seeds: dict[int, int] = {}  # of the environments that are to start

    @property
    def first(self) -> Any:
        """Returns the environment that can give pictures, if there is one in this process."""
        return None

    def start(self, seeds: dict[int, int]) -> None:
        """Begins a new episode in these environments. Its first row comes from a later `step`."""
        self._seeds.update(seeds)

    def abandon(self) -> None:
        """Forgets the starts and steps that have not given their rows yet."""
        self._seeds.clear()

    def change(self, task: Task) -> bool:
        """Plays `task` from each environment's next episode on. Returns False if it cannot."""
        return False

    @abstractmethod
    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Steps these environments.

        One whose episode has just ended ignores its action, and resets.
        """

    @abstractmethod
    def close(self) -> None: ...


class SeparateGroup(Group):
    """Environments that each give rows of their own. Those are encoded and checked together."""

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        decoded = self.task.spaces.action.decode_each(actions)
        rows = self.play(zip(envs.tolist(), decoded, strict=True))
        return self._checked(rows) if rows else self.task.no_rows()

    def close(self) -> None:
        for env in range(self.count):
            self.discard(env)

    @abstractmethod
    def play(self, orders: Iterable[Order]) -> list[Row]:
        """Starts and steps environments. Both orders and rows come with their slots rising."""

    @abstractmethod
    def discard(self, env: int) -> None:
        """Closes an environment, so that its next start builds it again."""

    def _checked(self, rows: list[Row]) -> Step:
        copies, rewards, flags, slots, info = zip(*rows, strict=True)
        try:
            observation = self.task.spaces.observation.encode_copies(copies)
        except ValueError as error:
            raise MalformedError(f"{self.task.settings.id} returned {error}") from None
        columns = np.array(rewards, float), np.array(flags, np.uint8), np.array(slots)
        step = Step(observation, *columns, np.array(info, float))
        if not (found := find_glitches(self.task.spaces, step)):
            return step
        seats = self.task.seats
        glitches = {slot // seats: glitch for slot, glitch in found.items()}
        for env, glitch in glitches.items():
            self._drop(Fault(env, f"returned {glitch}"))
        return step.select(~np.isin(step.envs // seats, [*glitches]))

    def _drop(self, fault: Fault) -> None:
        self.faults.append(fault)
        self.discard(fault.env)


def fault_of(env: int, error: BaseException) -> Fault:
    if isinstance(error, MalformedError | ConfigError):  # it would only happen again
        raise error
    details = "".join(traceback.format_exception(error)).rstrip()
    return Fault(env, "raised " + " ".join(describe_error(error).split()), details)


def close_quietly(env: Any, hung_seconds: float) -> None:
    watch = hangs.watch(hung_seconds)
    with suppress(*FAULTS):
        watch.call = object()
        env.close()
    watch.call = None


class PlainGroup(SeparateGroup):
    """Gymnasium environments, one after another."""

    def __init__(
        self, task: Task, count: int, make: Callable[[int], gym.Env[Any, Any]] | None = None
    ) -> None:
        super().__init__(task, count)
        self.members: list[Any] = [None] * count
        self._make = make or (lambda _: make_single(self.task.settings, disable_env_checker=True))
        self._has_ended = [False] * count
        self._lives: list[Any] = [0] * count
        self._names = task.settings.metrics
        self._outdated: set[int] = set()  # the environments that were built for an earlier task
        self._latest_seeds = [0] * count

    def change(self, task: Task) -> bool:
        self.task, self._outdated = task, set(range(self.count))
        return True

    @property
    def first(self) -> Any:
        return self.members[0]

    def play(self, orders: Iterable[Order]) -> list[Row]:
        rows = []
        if self._seeds:
            orders = sorted((dict(orders) | dict.fromkeys(self._seeds)).items())
        watch = hangs.watch(self.task.hung_seconds)
        for env, action in orders:
            try:
                watch.call = object()
                rows.append(self._advance(env, action))
            except FAULTS as error:
                watch.call = None
                self._drop(fault_of(env, error))
            watchdog.beat()
        watch.call = None
        return rows

    def discard(self, env: int) -> None:
        member, self.members[env] = self.members[env], None
        if member is not None:
            close_quietly(member, self.task.hung_seconds)

    def _advance(self, env: int, action: Any) -> Row:
        settings = self.task.settings
        if is_first := action is None or self._has_ended[env]:
            observation, info = expect_result(settings.id, "reset", self._reset(env))
            reward, terminated, truncated = 0.0, False, False
        else:
            result = expect_result(settings.id, "step", self.members[env].step(action))
            observation, reward, terminated, truncated, info = result
        try:
            flags = FIRST if is_first else 0
            if terminated is not False and as_number(_or_false(terminated), "terminated flag"):
                flags |= TERMINATED
            if truncated is not False and as_number(_or_false(truncated), "truncated flag"):
                flags |= TRUNCATED
            self._has_ended[env] = flags > FIRST
            if settings.life_loss_terminal and "lives" in info:
                lives = as_number(info["lives"], "lives")
                flags |= LIFE_LOST if lives < self._lives[env] and not is_first else 0
                self._lives[env] = lives
            numbers = info_numbers(info, self._names) if self._names else ()
            copy = self.task.spaces.observation.copy_one(observation)
            return copy, as_number(reward, "reward"), flags, env, numbers
        except ValueError as error:
            raise MalformedError(f"{settings.id} returned {error}") from None

    def _reset(self, env: int) -> Any:
        seed = self._seeds.pop(env, None)
        if env in self._outdated:
            self._outdated.remove(env)
            self.discard(env)
            if seed is None:
                seed = int(np.random.default_rng(self._latest_seeds[env]).integers(2**31))
        if self.members[env] is None:
            member = self.members[env] = self._make(env)
            if not env:
                spaces = (member.observation_space, member.action_space)
                expect_spaces(self.task.settings, *spaces, self.task.spaces)
        if seed is not None:
            self._latest_seeds[env] = seed
            self.members[env].action_space.seed(seed)
        return self.members[env].reset(seed=seed)


def _or_false(flag: Any) -> Any:
    return False if flag is None else flag
