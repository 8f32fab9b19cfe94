"""An actor's or evaluator's environments: where they run, and what happens when one fails."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from apex_zmq.config.schema import Config
from apex_zmq.envs.batched import BatchedGroup, make_batched
from apex_zmq.envs.game_group import GameGroup
from apex_zmq.envs.groups import Fault, Group, PlainGroup, Task
from apex_zmq.envs.lineups import TAGS
from apex_zmq.envs.make import make_single
from apex_zmq.envs.probe import Measurements
from apex_zmq.envs.spaces import Spaces
from apex_zmq.envs.workers import WorkerGroup
from apex_zmq.errors import RunError
from apex_zmq.experience.rows import FINAL, Step

log = logging.getLogger(__name__)

_SOUND_ROWS = 100  # without a fault, which count as progress where no episode ends
_LONGEST_PAUSE_SECONDS = 30.0
_MOST_LOGGED = 20  # different faults
_NONE = np.empty(0, np.int64)


class Environments:
    """A fault costs one episode: that environment gives no row until it has been built again.

    That is at once, and after a pause that doubles if it fails again without progress. Once every
    environment has failed `restart.tries` times in that way, `step` raises RunError.

    Rows and actions belong to slots. An environment has one, or one for each agent of a game.
    """

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        count: int,
        measured: Measurements | None = None,
        *,
        render: bool = False,
        synchronous: bool = False,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """With `render`, the first environment can give pictures.

        With `synchronous`, each step waits for all of them, so that a seed repeats. `kwargs` are as
        for `change`.
        """
        self.spaces = spaces
        self.count = count
        task = Task.of(config, spaces)
        self.seats, self.slots, self.lineups = task.seats, count * task.seats, task.lineups
        self.metrics = task.metrics
        self.tags = np.empty((0, TAGS))  # of the latest step's rows, in a game
        self.no_actions = np.empty((0, *spaces.action.stored.shape), spaces.action.stored.dtype)
        self.failed = _NONE  # the slots whose episodes the latest step cut
        self.faults = 0
        self.latest_fault = ""
        self._name, self._tries = config.env.id, config.restart.tries
        self._logged: set[str] = set()
        self._failures = np.zeros(count, np.int64)  # of each, since its last progress
        self._rows_since = np.zeros(count, np.int64)
        self._has_failures = self._has_retired = False
        self._is_wanted = np.ones(count, bool)
        self._restart_at: dict[int, float] = {}
        self._config, self._kwargs = config, dict(kwargs or {})
        self._options = (count, measured or Measurements(), render, synchronous)
        self._is_replaced = False  # the group is new, so every episode has been cut
        self._group = _make_group(config, self._task(), *self._options)
        self.is_parallel = isinstance(self._group, WorkerGroup)

    def reset(self, seed: int, count: int | None = None) -> Step:
        """Starts the first `count`, or all. Environment i gets `seed + i`, which is below 2**31."""
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._restart_at.clear()
        self._is_replaced = self._has_retired = False
        self._is_wanted = np.arange(self.count) < (count or self.count)
        self._group.abandon()
        self._group.start({env: seed + env for env in range(count or self.count)})
        return self.step(_NONE, self.no_actions)

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Gives these environments their actions, and returns the rows of those that are ready."""
        if self._is_replaced:
            step = self.reset(int(self._rng.integers(2**31 - self.count)))
            self.failed = np.arange(self.slots)
            return step
        if self._restart_at:
            self._restart(is_idle=not (len(envs) or self.is_parallel))
        step, self.failed = self._group.step(envs, actions), _NONE
        if self._has_failures:
            self._note_progress(step)
        if self._group.faults:
            faults, self._group.faults = self._group.faults, []
            self._note_faults(faults)
        if self.lineups:
            self.tags, step = step.info[:, -TAGS:], step._replace(info=step.info[:, :-TAGS])
        return step

    def change(self, kwargs: Mapping[str, Any]) -> None:
        """Has the environments built again, with `kwargs` over those of the config.

        Each finishes its episode first. A batched simulator cannot, so its episodes are cut.
        """
        if kwargs == self._kwargs:
            return
        self._kwargs = dict(kwargs)
        if not self._group.change(task := self._task()):
            self._group.close()
            self._group, self._is_replaced = _make_group(self._config, task, *self._options), True

    def retire(self, envs: np.ndarray) -> None:
        """Gives these environments no more actions until the next reset.

        They have shown that an episode can finish, so the few that are left get twice the tries.
        """
        self._is_wanted[envs] = False
        self._has_retired |= len(envs) > 0

    @property
    def cpu_seconds(self) -> float:
        """Returns the CPU time of this process and its workers."""
        return time.process_time() + self._group.cpu_seconds

    @property
    def first(self) -> Any:
        """Returns the environment that can give pictures, unless it has just failed."""
        return self._group.first

    def close(self) -> None:
        self._group.close()

    def _task(self) -> Task:
        settings = self._config.env.with_kwargs(self._kwargs)
        return Task.of(self._config, self.spaces)._replace(settings=settings)

    def _restart(self, *, is_idle: bool) -> None:
        if is_idle:
            time.sleep(min(max(min(self._restart_at.values()) - time.monotonic(), 0), 0.05))
        now = time.monotonic()
        for env in [env for env, at in self._restart_at.items() if at <= now]:
            del self._restart_at[env]
            lineups = self.lineups.number if self.lineups else 1
            seed = int(self._rng.integers(2**31 - self.count - lineups + 1))
            self._group.start({env: seed + (self._seed + env - seed) % lineups})  # the same lineup

    def _note_progress(self, step: Step) -> None:
        envs = step.envs // self.seats
        self._rows_since[envs] += 1
        has_ended = np.isfinite(step.info[:, -1]) if self.lineups else (step.flags & FINAL) != 0
        self._failures[envs[has_ended | (self._rows_since[envs] >= _SOUND_ROWS)]] = 0
        self._has_failures = bool(self._failures.any())

    def _note_faults(self, faults: list[Fault]) -> None:
        envs, now = np.array([fault.env for fault in faults]), time.monotonic()
        self.failed = (envs[:, None] * self.seats + np.arange(self.seats)).ravel()
        self.faults += len(faults)
        self._failures[envs] += 1
        self._rows_since[envs], self._has_failures = 0, True
        for env, cause, details in faults:
            self.latest_fault = f"{self._name} {cause}"[:1000]
            pause = min(0.125 * 2.0 ** min(self._failures[env], 10), _LONGEST_PAUSE_SECONDS)
            self._restart_at[env] = now + (pause if self._failures[env] > 1 else 0)
            kind = "".join(letter for letter in cause if not letter.isdigit())
            if kind not in self._logged and len(self._logged) < _MOST_LOGGED:
                self._logged.add(kind)
                log.warning("%s", f"an episode is lost: {self.latest_fault}\n{details}".rstrip())
        tries = self._tries * (2 if self._has_retired else 1)
        if self._failures[self._is_wanted].min(initial=tries) >= tries:
            raise RunError(
                f"{self.latest_fault}. Every environment has failed {tries} times in a row "
                "without finishing an episode (restart.tries)"
            )


def _make_group(
    config: Config, task: Task, count: int, measured: Measurements, render: bool, synchronous: bool
) -> Group:
    settings, actors = task.settings, config.actors
    plain = GameGroup if task.lineups else PlainGroup
    if task.spaces.is_batched:
        return BatchedGroup(task, count, render=render)
    if render:
        group: Group = plain(
            task,
            count,
            lambda env: make_single(group.task.settings, render=not env, disable_env_checker=True),
        )
        return group
    is_forced = actors.parallel or actors.envs_per_process
    if not is_forced and (batched := make_batched(settings, count)):
        return BatchedGroup(task, count, batched)
    if is_forced or (actors.parallel is None and count > 1 and measured.is_slow):
        return WorkerGroup(task, count, actors.envs_per_process or 1, synchronous=synchronous)
    return plain(task, count)
