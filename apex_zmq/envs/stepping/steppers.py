"""A stepper steps some environments, and returns rows: an observation, reward and flags each.

A slot is whom a row is for: an environment, or one learning agent of a PettingZoo game. An
environment that raises, hangs or returns NaN gives no row. It is closed and reported as a fault,
and is built again when the stepper's owner next starts it.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.variables import conceal
from apex_zmq.envs.building.make import make_single
from apex_zmq.envs.games.lineups import Lineups
from apex_zmq.envs.stepping import hangs
from apex_zmq.envs.stepping.checks import as_number, expect_result, find_glitches, info_numbers
from apex_zmq.errors import ConfigError, MalformedError, describe_error
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Step
from apex_zmq.spaces.spaces import Spaces, expect_spaces
from apex_zmq.system import watchdog

# `sys.exit` in a simulator's client is a fault too.
FAULTS = (Exception, SystemExit, hangs.HungError)

EXECUTED = "executed_action"  # in a step's info, where the environment overrode the policy

Order = tuple[int, Any]  # a slot, and its action as the environment takes it
Row = tuple[Any, Any, int, int, Any]  # the observation's copy, reward, flags, slot and info metrics


class Fault(NamedTuple):
    env: int
    cause: str  # one line that completes a sentence about the environment, as in "raised ..."
    details: str = ""  # the traceback


class Task(NamedTuple):
    """All that a process needs to build and check an environment."""

    settings: EnvSettings
    spaces: Spaces
    hung_seconds: float
    stepper_metrics: tuple[str, ...] = ()  # that the stepper computes, beside `env.info_metrics`
    stepper_code: tuple[str, ...] = ()  # the names of any user's functions that the stepper calls
    tags: int = 0  # the number of info columns after the metrics, which are for the caller alone
    # These two are for the stepper of PettingZoo games.
    lineups: Lineups | None = None
    most_moves: int = 2**62  # the moves for which an agent that has left can still get rewards

    @property
    def seats(self) -> int:
        """Returns the number of slots in one environment: one for each agent that may learn."""
        return len(self.spaces.agents.learners) if self.spaces.agents else 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.settings.metrics, *self.stepper_metrics]))

    def no_rows(self) -> Step:
        stored = self.spaces.observation.stored
        return Step(
            np.empty((0, *stored.shape), stored.dtype),
            np.empty(0),
            np.empty(0, np.uint8),
            np.empty(0, np.int64),
            np.empty((0, len(self.metrics) + self.tags)),
        )


class Stepper(ABC):
    is_external = False  # its environments are clients, which come, go and begin episodes unasked
    is_partial: np.ndarray | None = None  # for each slot: whether its episode's start was missed

    def __init__(self, task: Task, count: int) -> None:
        self.task = task
        self.count = count
        self.faults: list[Fault] = []  # the caller takes these away
        # The caller takes these too: by environment, the final returns of agents that have no slot.
        self.other_returns: dict[int, list[float]] = {}
        self.executed: dict[int, np.ndarray] = {}  # and these: by slot, any EXECUTED, as stored
        self.cpu_seconds = 0.0  # the time that other processes have spent on these environments
        self._seeds: dict[int, int] = {}  # the seed of each environment that is to start

    @property
    def first(self) -> Any:
        """Returns the first environment, for rendering, or None if it is not in this process."""
        return None

    def start(self, seeds: dict[int, int]) -> None:
        """Begins a new episode in these environments. Its first row comes from a later `step`."""
        self._seeds.update(seeds)

    def abandon(self) -> None:
        """Forgets the starts and steps that have not given their rows yet."""
        self._seeds.clear()

    def release(self, envs: np.ndarray) -> None:  # noqa: B027
        """Notes that these environments get no more actions until their next start."""

    def change(self, task: Task) -> bool:
        """Has each environment use `task` from its next episode on. Returns False if it cannot."""
        return False

    @abstractmethod
    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Gives these slots their actions, and returns the rows that are ready.

        An environment whose episode has just ended ignores its action, and resets.
        """

    @abstractmethod
    def close(self) -> None: ...


class SeparateStepper(Stepper):
    """Steps environments one by one, and then encodes and checks all their rows together."""

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        decoded = self.task.spaces.action.decode_each(actions)
        rows = self.play(zip(envs.tolist(), decoded, strict=True))
        return self._checked(rows) if rows else self.task.no_rows()

    def close(self) -> None:
        for env in range(self.count):
            self.discard(env)

    @abstractmethod
    def play(self, orders: Iterable[Order]) -> list[Row]:
        """Runs pending resets and these (slot, action) pairs. Pairs and rows are in slot order."""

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
    """Returns an error as a `Fault`. Raises it again if rebuilding the environment cannot help."""
    if isinstance(error, MalformedError | ConfigError):
        raise error
    details = conceal("".join(traceback.format_exception(error)).rstrip())
    return Fault(env, "raised " + " ".join(conceal(describe_error(error)).split()), details)


def encode_executed(spaces: Spaces, action: Any) -> np.ndarray:
    try:
        return spaces.action.encode_one(action)
    except ValueError as error:
        raise ValueError(f'{error}, as info["{EXECUTED}"]') from None


def close_quietly(env: Any, hung_seconds: float) -> None:
    watch = hangs.watch(hung_seconds)
    with suppress(*FAULTS):
        watch.call = object()
        env.close()
    watch.call = None


class PlainStepper(SeparateStepper):
    """Steps Gymnasium environments in this process, one after another."""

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
        is_first = action is None or self._has_ended[env]
        if is_first:
            observation, info = expect_result(settings.id, "reset", self._reset(env))
            reward, terminated, truncated = 0.0, False, False
        else:
            result = expect_result(settings.id, "step", self.members[env].step(action))
            observation, reward, terminated, truncated, info = result
        try:
            flags = FIRST if is_first else 0
            if terminated is not False and _is_set(terminated, "terminated flag"):
                flags |= TERMINATED
            if truncated is not False and _is_set(truncated, "truncated flag"):
                flags |= TRUNCATED
            self._has_ended[env] = flags > FIRST
            if settings.life_loss_terminal and "lives" in info:
                lives = as_number(info["lives"], "lives")
                flags |= LIFE_LOST if lives < self._lives[env] and not is_first else 0
                self._lives[env] = lives
            if not is_first and (executed := info.get(EXECUTED)) is not None:
                self.executed[env] = encode_executed(self.task.spaces, executed)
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


def _is_set(flag: Any, name: str) -> bool:
    return flag is not None and bool(as_number(flag, name))
