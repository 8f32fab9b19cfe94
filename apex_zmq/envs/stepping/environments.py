"""An actor's or evaluator's environments: where they run, and what happens when one fails."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from apex_zmq.config.schema import Config
from apex_zmq.envs.building.make import make_single
from apex_zmq.envs.games.game_stepper import GameStepper
from apex_zmq.envs.games.game_tasks import game_task
from apex_zmq.envs.games.lineups import TAGS
from apex_zmq.envs.stepping.batched import BatchedStepper, has_threads, is_emulated, make_batched
from apex_zmq.envs.stepping.halves import Halves
from apex_zmq.envs.stepping.probe import Measurements
from apex_zmq.envs.stepping.steppers import Fault, PlainStepper, Stepper, Task
from apex_zmq.envs.stepping.workers import WorkerStepper
from apex_zmq.errors import RunError
from apex_zmq.experience.rows import FINAL, Step
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system.resources import memory_bytes, sharers

log = logging.getLogger(__name__)

_SOUND_ROWS = 100  # this many rows without a fault count as progress, even if no episode ends
_LONGEST_PAUSE_SECONDS = 30.0
_MOST_LOGGED = 20  # the most kinds of fault that are logged
_WORKER_BYTES = 10e6  # twice the private memory of a worker that steps CartPole
_WORKERS_SHARE = 0.75  # the most of the machine's memory that workers may take
_NONE = np.empty(0, np.int64)


class Environments:
    """Steps environments, and rebuilds one that raises, hangs or returns NaN, losing its episode.

    The first rebuild is at once. If the environment fails again without progress, a pause comes
    first, and doubles each time. Once every environment has failed `restart.tries` times in a row,
    `step` raises RunError.

    A slot is an index into a step's arrays: one per environment, or per learning agent of a game.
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
        threads: int = 1,
        stepper: Stepper | None = None,
    ) -> None:
        """Sets up `count` environments, on up to `threads` cores. `kwargs` override `env.kwargs`.

        With `render`, the first environment can be rendered. With `synchronous`, each step waits
        for every environment, so that the same seed gives the same run. A `stepper` stands in for
        the one that the config asks for.
        """
        self.spaces = spaces
        self.count = count
        self._config, self._kwargs = config, dict(kwargs or {})
        task = self._task()
        self.seats, self.slots, self.lineups = task.seats, count * task.seats, task.lineups
        self.metrics = task.metrics
        self.tags = np.empty((0, TAGS))  # in a game, the columns that `lineups` defines
        # Each agent's return is a metric too. A column for it in every row would make the cost of
        # a game grow with the square of its agents.
        agents = (*spaces.agents.learners, *spaces.agents.others) if spaces.agents else ()
        self.agent_metrics = tuple(f"return/{name}" for name in agents)
        self.other_returns: dict[int, list[float]] = {}  # of `agents.others`, in games just ended
        self.no_actions = np.empty((0, *spaces.action.stored.shape), spaces.action.stored.dtype)
        self.executed: dict[int, np.ndarray] = {}  # by slot, in place of the latest step's actions
        self.failed = _NONE  # the slots whose episodes the latest step cut
        self.faults = 0
        self.latest_fault = ""
        self._name, self._tries = config.env.id, config.restart.tries
        self._logged: set[str] = set()
        self._failures = np.zeros(count, np.int64)  # each environment's, since its last progress
        self._rows_since = np.zeros(count, np.int64)
        self._has_failures = self._has_retired = False
        self._is_wanted = np.ones(count, bool)
        self._restart_at: dict[int, float] = {}
        self._options = (count, measured or Measurements(), render, synchronous, threads)
        self._is_replaced = False  # the stepper is new, so every episode has been cut
        self._stepper = stepper or _make_stepper(self._config, task, *self._options)
        self.is_external, self.is_partial = self._stepper.is_external, self._stepper.is_partial
        self.is_parallel = isinstance(self._stepper, WorkerStepper)

    def reset(self, seed: int, count: int | None = None) -> Step:
        """Starts the first `count` environments, or all of them.

        Environment i gets the seed `seed + i`, which must be below 2**31.
        """
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._restart_at.clear()
        self._is_replaced = self._has_retired = False
        self._is_wanted = np.arange(self.count) < (count or self.count)
        self._stepper.abandon()
        self._stepper.start({env: seed + env for env in range(count or self.count)})
        return self.step(_NONE, self.no_actions)

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Gives the slots `envs` their actions, and returns the results of all that are ready."""
        if self._is_replaced:
            step = self.reset(int(self._rng.integers(2**31 - self.count)))
            self.failed = np.arange(self.slots)
            return step
        if self._restart_at:
            self._restart(is_idle=not (len(envs) or self.is_parallel))
        step = self._stepper.step(envs, actions)
        self.failed = _NONE
        self.executed, self._stepper.executed = self._stepper.executed, {}
        if self._has_failures:
            self._note_progress(step)
        if self._stepper.faults:
            faults, self._stepper.faults = self._stepper.faults, []
            self._note_faults(faults)
        if self.lineups:
            self.tags, step = step.info[:, -TAGS:], step._replace(info=step.info[:, :-TAGS])
            self.other_returns, self._stepper.other_returns = self._stepper.other_returns, {}
        return step

    def change(self, kwargs: Mapping[str, Any]) -> None:
        """Has the environments built again, with `kwargs` overriding `env.kwargs`.

        Each finishes its episode first, except in a `VectorEnv`, whose episodes are cut short.
        """
        if kwargs == self._kwargs:
            return
        self._kwargs = dict(kwargs)
        if not self._stepper.change(task := self._task()):
            self._stepper.close()
            self._stepper = _make_stepper(self._config, task, *self._options)
            self._is_replaced = True

    def retire(self, envs: np.ndarray) -> None:
        """Notes that these environments have finished, and get no actions until the next reset.

        That shows that an episode can finish, so the others may fail twice `restart.tries` times.
        """
        self._is_wanted[envs] = False
        self._stepper.release(envs)
        self._has_retired |= len(envs) > 0

    @property
    def cpu_seconds(self) -> float:
        """Returns the CPU time of this process and its workers."""
        return time.process_time() + self._stepper.cpu_seconds

    @property
    def first(self) -> Any:
        """Returns the first environment, to render. None if it just failed or is in a worker."""
        return self._stepper.first

    def close(self) -> None:
        self._stepper.close()

    def _task(self) -> Task:
        settings = self.settings = self._config.env.with_kwargs(self._kwargs)
        if self.spaces.agents:
            return game_task(self._config, settings, self.spaces)
        return Task(settings, self.spaces, self._config.restart.hung_seconds)

    def _restart(self, *, is_idle: bool) -> None:
        if is_idle:
            time.sleep(min(max(min(self._restart_at.values()) - time.monotonic(), 0), 0.05))
        now = time.monotonic()
        for env in [env for env, at in self._restart_at.items() if at <= now]:
            del self._restart_at[env]
            lineups = self.lineups.number if self.lineups else 1
            seed = int(self._rng.integers(2**31 - self.count - lineups + 1))
            self._stepper.start(
                {env: seed + (self._seed + env - seed) % lineups}
            )  # the same lineup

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
        for _, cause, details in faults:
            self.latest_fault = f"{self._name} {cause}"[:1000]
            kind = "".join(letter for letter in cause if not letter.isdigit())
            if kind not in self._logged and len(self._logged) < _MOST_LOGGED:
                self._logged.add(kind)
                log.warning("%s", f"an episode is lost: {self.latest_fault}\n{details}".rstrip())
        if self.is_external:  # no client can end the run
            self._stepper.start(dict.fromkeys(envs.tolist(), 0))
            return
        self._failures[envs] += 1
        self._rows_since[envs], self._has_failures = 0, True
        for env in envs.tolist():
            pause = min(0.125 * 2.0 ** min(self._failures[env], 10), _LONGEST_PAUSE_SECONDS)
            self._restart_at[env] = now + (pause if self._failures[env] > 1 else 0)
        tries = self._tries * (2 if self._has_retired else 1)
        if self._failures[self._is_wanted].min(initial=tries) >= tries:
            raise RunError(
                f"{self.latest_fault}. Every environment has failed {tries} times in a row "
                "without finishing an episode (restart.tries)"
            )


def _make_stepper(
    config: Config,
    task: Task,
    count: int,
    measured: Measurements,
    render: bool,
    synchronous: bool,
    threads: int,
) -> Stepper:
    parallel = config.actors.parallel
    separate = GameStepper if task.spaces.agents else PlainStepper
    if threads > 1 and not (parallel or render) and has_threads(task.settings):
        kwargs = {"num_threads": min(threads, count), **task.settings.kwargs}
        task = task._replace(settings=task.settings.with_kwargs(kwargs))
        if count > 1 and not synchronous and is_emulated(task.settings):
            return Halves(task, count)
    if task.spaces.is_batched:
        return BatchedStepper(task, count, render=render)
    if render:

        def make(env: int) -> Any:
            return make_single(stepper.task.settings, render=env == 0, disable_env_checker=True)

        stepper: Stepper = separate(task, count, make)
        return stepper
    if not parallel and (batched := make_batched(task.settings, count)):
        return BatchedStepper(task, count, batched)
    if parallel or (parallel is None and count > 1 and (measured.is_slow or threads > 1)):
        workers = _most_workers(config.actors.count, measured, threads)
        per_process = math.ceil(count / workers)
        return WorkerStepper(task, count, separate, per_process, synchronous=synchronous)
    return separate(task, count)


def _most_workers(actors: int, measured: Measurements, threads: int) -> int:
    """Returns the most worker processes that an actor should start. `actors` share the host."""
    budget_bytes = _WORKERS_SHARE * memory_bytes() / (sharers() * actors)
    fitting = max(1, int(budget_bytes / (_WORKER_BYTES + measured.memory_bytes)))
    if threads > 1 and not measured.is_slow:
        return min(fitting, 2 * threads)  # two take turns on each core, as an emulator's halves do
    return fitting
