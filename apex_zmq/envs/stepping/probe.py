"""A first look at an environment: it is built once, stepped for a moment, and timed."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from pydantic import BaseModel

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.schema import Config
from apex_zmq.envs.building import atari, masks, sources
from apex_zmq.envs.building.declared import declared_spaces
from apex_zmq.envs.building.make import find_spec, import_code, make_single, with_mask_observed
from apex_zmq.envs.games import game_tasks
from apex_zmq.envs.stepping.autoreset import find_autoreset
from apex_zmq.envs.stepping.batched import BatchedStepper, make_batched
from apex_zmq.envs.stepping.checks import expect_result
from apex_zmq.envs.stepping.steppers import FAULTS, PlainStepper, Stepper, Task, close_quietly
from apex_zmq.envs.stepping.vector import (
    AUTORESET_MODES,
    FirstOfBatch,
    Simulator,
    declare_autoreset,
)
from apex_zmq.envs.stepping.wrapper_state import (
    OBSERVATIONS,
    Stateful,
    find_stateful,
    layers_of,
    may_keep_state,
)
from apex_zmq.errors import ConfigError, MalformedError, RunError, describe_error
from apex_zmq.experience import frames
from apex_zmq.experience.rows import FIRST
from apex_zmq.spaces import axes
from apex_zmq.spaces.observations import find_origin, images_of, with_origin
from apex_zmq.spaces.spaces import Spaces, describe_spaces, random_actions
from apex_zmq.system.resources import private_bytes

_TRIES = 3  # a simulator may glitch now and then
_CLIENT_SECONDS = 0.001  # taken for a step that cannot be timed
_STEPS, _SECONDS = 15, 0.1  # the probe plays until it reaches either limit


class Measurements(BaseModel, frozen=True):
    build_seconds: float = 0.0
    reset_seconds: float = 0.0
    step_seconds: float = 0.0  # the median
    memory_bytes: int = 0  # by which a process grows when it builds and steps one environment
    frame_bytes: float = 0.0  # of a compressed observation, where it holds an image
    fixed_envs: int = 0  # of a VectorEnv that does not take `num_envs`
    time_limit: int = 0  # of an episode, in steps, where one is known
    stateful_wrappers: tuple[str, ...] = ()  # describes each one that `env.allow` lets pass

    @property
    def is_slow(self) -> bool:
        """Returns whether the environment is slow enough to be worth a process of its own."""
        return self.step_seconds > 0.002 or self.reset_seconds > 0.25 or self.build_seconds > 1.0


class Probe(NamedTuple):
    settings: EnvSettings  # with what was found or guessed filled in
    spaces: Spaces
    measured: Measurements


def probe(config: Config) -> Probe:
    """Builds and measures the environment. Raises ConfigError if it fails or misbehaves."""
    settings = config.env
    if config.has_clients:
        return _declared(config)
    if atari.is_atari(spec := find_spec(settings.id)) and "standard_atari" not in settings.allow:
        settings = atari.as_registered(spec, settings)
    import_code(settings)
    for _ in range(_TRIES):
        try:
            return _try(config, settings)
        except ConfigError:
            raise
        except MalformedError as error:
            raise ConfigError(f"env: {error}") from None
        except RunError as error:
            failure: BaseException = error
            message = f"env: {error}"
        except FAULTS as error:
            failure = error
            message = f"env: {settings.id} could not be made and reset: {describe_error(error)}"
    raise ConfigError(message) from failure


def _declared(config: Config) -> Probe:
    """Describes an external environment from the config alone. It may be a real device."""
    game_tasks.refuse_game_keys(config)
    settings = config.env
    settings = settings.model_copy(update={"origin": settings.origin or ()})
    observations, actions = declared_spaces(settings)
    if settings.action_mask == "auto":
        source = masks.find_source(settings.id, observations, actions, {}, has_method=False)
        settings = settings.model_copy(update={"action_mask": source})
    settings = axes.with_guesses(settings, observations, config.network)
    spaces = describe_spaces(settings, observations, actions)
    frame_bytes = spaces.observation.stored.bytes if images_of(spaces.observation) else 0
    return Probe(
        settings, spaces, Measurements(step_seconds=_CLIENT_SECONDS, frame_bytes=frame_bytes / 8)
    )


def _try(config: Config, settings: EnvSettings) -> Probe:
    bytes_before = private_bytes()
    began = time.monotonic()
    env = make_single(settings, disable_env_checker=True)
    build_seconds = time.monotonic() - began
    stepper = None
    is_game, is_batched = sources.is_game(env), isinstance(env, FirstOfBatch)
    is_plain = not (is_game or is_batched)
    try:
        with _naming_wrong_results(settings.id, env) if is_plain else nullcontext():
            if not is_game:
                game_tasks.refuse_game_keys(config)
            if not is_batched and settings.autoreset in AUTORESET_MODES:
                raise ConfigError(f"env.autoreset: only for a VectorEnv, and {settings.id} is none")
            stepper = _stepper_for(config, settings, env)
            settings, spaces = stepper.task.settings, stepper.task.spaces
            fixed_envs = _fixed_envs(settings, stepper.first) if is_batched else 0
            resets, steps, rows = _play(stepper)
            memory_bytes = max(0, private_bytes() - bytes_before)
    finally:
        if stepper:
            stepper.close()
        else:
            close_quietly(env, config.restart.hung_seconds)
    may_batch = is_plain and not atari.is_atari(find_spec(settings.id))
    if may_batch and (batched := make_batched(settings, 1)):
        with closing(batched):  # this fails if the vector version takes other arguments
            batched.reset(seed=0)
    has_images = bool(images_of(spaces.observation))
    measured = Measurements(
        build_seconds=build_seconds,
        memory_bytes=memory_bytes,
        fixed_envs=fixed_envs,
        time_limit=_time_limit(settings, env),
        stateful_wrappers=_check_wrappers(config, settings, env),
        reset_seconds=min(resets),
        step_seconds=statistics.median(steps),
        frame_bytes=frames.compress(rows[None]).frame_sizes.mean() if has_images else 0.0,
    )
    return Probe(*with_measured_origin(config, settings, spaces, rows), measured)


def with_measured_origin(
    config: Config, settings: EnvSettings, spaces: Spaces, rows: np.ndarray
) -> tuple[EnvSettings, Spaces]:
    """Fills in `env.origin` from some observations, unless the config gives it."""
    if settings.origin is not None:
        return settings, spaces
    # A user's network expects the environment's own numbers, unless they are normalized.
    is_raw = not getattr(config.algorithm, "normalize_observations", False)
    origin = () if config.has_own_policy and is_raw else find_origin(spaces.observation, rows)
    spaces = spaces.model_copy(update={"observation": with_origin(spaces.observation, origin)})
    return settings.model_copy(update={"origin": origin}), spaces


def _check_wrappers(config: Config, settings: EnvSettings, closed: Any) -> tuple[str, ...]:
    """Refuses wrappers that keep state across episodes, or describes them if `env.allow` permits.

    `closed` is the environment that the probe has built and closed.
    """

    def build(make: Callable[[], Any], settings: EnvSettings) -> tuple[Any, Stepper]:
        env = make()
        try:
            return env, _stepper_for(config, settings, env)
        except BaseException:
            close_quietly(env, config.restart.hung_seconds)
            raise

    found: list[Stateful] = []
    if may_keep_state(closed):
        make = partial(make_single, settings, disable_env_checker=True)
        found += find_stateful(partial(build, make, settings))
    batch = closed.simulator.env.unwrapped if isinstance(closed, FirstOfBatch) else None
    if isinstance(batch, SyncVectorEnv | AsyncVectorEnv):
        # A SyncVectorEnv also takes a generator of functions, which is spent by now.
        first = next(iter(batch.env_fns), lambda: vars(batch)["envs"][0])
        found += find_stateful(partial(build, first, EnvSettings(id=settings.id)))
    if config.for_evaluation().env.wrappers != settings.wrappers:  # evaluation's are checked apart
        found = [each for each in found if each.changes == OBSERVATIONS]
    if found and "stateful_wrappers" not in settings.allow:
        raise ConfigError(f"env: {found[0]}. To run it anyway, set env.allow=[stateful_wrappers]")
    return tuple(dict.fromkeys(map(str, found)))


def _time_limit(settings: EnvSettings, env: Any) -> int:
    if atari.is_atari(find_spec(settings.id)):
        return atari.MOST_STEPS
    limits = [vars(layer).get("_max_episode_steps") for layer in layers_of(env)]
    return min(filter(None, limits), default=0)


def _stepper_for(config: Config, settings: EnvSettings, env: Any) -> Stepper:
    if sources.is_game(env):
        return game_tasks.probing_stepper(config, settings, env)
    if isinstance(env, FirstOfBatch):
        return _batched_stepper(config, settings, env)
    return _plain_stepper(config, settings, env)


def _plain_stepper(config: Config, settings: EnvSettings, env: gym.Env[Any, Any]) -> Stepper:
    if settings.action_mask == "auto" or settings.life_loss_terminal:
        info = expect_result(settings.id, "reset", env.reset(seed=0))[1]
        was_auto = settings.action_mask == "auto"
        settings = _look_at_info(settings, env, info, masks.method_of(env))
        env = with_mask_observed(env, settings) if was_auto else env
    settings = axes.with_guesses(settings, env.observation_space, config.network)
    spaces = describe_spaces(settings, env.observation_space, env.action_space)
    return PlainStepper(Task(settings, spaces, config.restart.hung_seconds), 1, lambda _: env)


def _batched_stepper(config: Config, settings: EnvSettings, env: FirstOfBatch) -> Stepper:
    if config.actors.parallel:
        raise ConfigError(
            f"actors.parallel: {settings.id} is a VectorEnv, and steps its environments itself; "
            "for more processes, raise actors.count"
        )
    inner = env.simulator.env
    settings = _look_at_info(settings, env, env.simulator.reset(0)[1], masks.method_of(inner))
    simulator = Simulator(inner, settings)
    settings = axes.with_guesses(settings, simulator.observation_space, config.network)
    spaces = describe_spaces(settings, simulator.observation_space, simulator.action_space)
    spaces = spaces.model_copy(update={"is_batched": True})
    if settings.autoreset == "auto":
        mode = find_autoreset(simulator, settings, spaces)
        settings = settings.model_copy(update={"autoreset": mode})
        declare_autoreset(inner, settings)
        simulator = Simulator(inner, settings)
    return BatchedStepper(Task(settings, spaces, config.restart.hung_seconds), 1, simulator)


def _fixed_envs(settings: EnvSettings, simulator: Simulator) -> int:
    """Returns the number of environments that the simulator insists on, or 0 if it takes any."""
    is_asked = sources.takes_num_envs(find_spec(settings.id)) and "num_envs" not in settings.kwargs
    return 0 if is_asked and simulator.count == 1 else simulator.count


def _look_at_info(
    settings: EnvSettings, env: gym.Env[Any, Any], info: Any, mask_method: Any
) -> EnvSettings:
    if settings.life_loss_terminal and "lives" not in info:
        raise ConfigError(f'env.life_loss_terminal: {settings.id} gives no info["lives"]')
    if settings.action_mask != "auto":
        return settings
    spaces = env.observation_space, env.action_space
    source = masks.find_source(settings.id, *spaces, info, has_method=mask_method is not None)
    return settings.model_copy(update={"action_mask": source})


def _play(stepper: Stepper) -> tuple[list[float], list[float], np.ndarray]:
    """Returns the seconds that each reset and each step took, and the observations."""
    resets: list[float] = []
    steps: list[float] = []
    rows = []
    step, rng = stepper.task.no_rows(), np.random.default_rng(0)
    stepper.start({0: 0})
    while len(steps) < _STEPS and (not steps or sum(steps) + sum(resets[1:]) < _SECONDS):
        actions = random_actions(stepper.task.spaces, step.observation, rng)
        began = time.monotonic()
        step = stepper.step(step.envs, actions)
        for fault in stepper.faults:
            raise RunError(f"{stepper.task.settings.id} {fault.cause}")
        if not len(step.envs):
            continue
        is_reset = step.flags[0] & FIRST and len(resets) < _STEPS
        (resets if is_reset else steps).append(time.monotonic() - began)
        rows.append(step.observation[0])
    return resets, steps, np.stack(rows)


@contextmanager
def _naming_wrong_results(env_id: str, env: gym.Env[Any, Any]) -> Iterator[None]:
    """If the body fails, checks whether the unwrapped environment's latest result was malformed.

    A wrapper such as the time limit would otherwise trip over that result, with an obscure error.
    """
    inner, latest = env.unwrapped, list[Any]()

    def keep(method: str) -> None:
        function = getattr(inner, method)

        def call(*arguments: Any, **keywords: Any) -> Any:
            latest.clear()
            latest[:] = method, function(*arguments, **keywords)  # a step may call reset
            return latest[1]

        setattr(inner, method, call)

    keep("reset")
    keep("step")
    try:
        yield
    except Exception:
        if latest:
            expect_result(env_id, *latest)
        raise
    finally:
        del inner.reset, inner.step  # or a reference cycle would keep the simulator alive
