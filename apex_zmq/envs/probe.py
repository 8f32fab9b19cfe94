"""A first look at an environment: it is built once, stepped for a moment, and timed."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.config.schema import RANDOM, Config, EnvSettings
from apex_zmq.envs import atari, games, layouts, masks, sources, turns
from apex_zmq.envs.batched import BatchedGroup, make_batched
from apex_zmq.envs.checks import expect_result
from apex_zmq.envs.game_group import GameGroup
from apex_zmq.envs.groups import FAULTS, Group, PlainGroup, Task, close_quietly
from apex_zmq.envs.make import find_spec, import_code, make_single, with_mask_observed
from apex_zmq.envs.observations import images_of
from apex_zmq.envs.spaces import Spaces, describe_spaces, random_actions
from apex_zmq.envs.vector import FirstOfBatch, Simulator
from apex_zmq.errors import ConfigError, MalformedError, RunError, describe_error
from apex_zmq.experience import frames
from apex_zmq.experience.rows import FIRST

_TRIES = 3  # a simulator may glitch now and then
_STEPS, _SECONDS = 15, 0.1  # whichever comes first


class Measurements(BaseModel, frozen=True):
    build_seconds: float = 0.0
    reset_seconds: float = 0.0
    step_seconds: float = 0.0  # the median
    frame_bytes: float = 0.0  # of a compressed observation, where it holds an image
    fixed_envs: int = 0  # of a VectorEnv that does not take `num_envs`

    @property
    def is_slow(self) -> bool:
        """Returns whether the environment is worth a worker process.

        A round trip to one takes 0.2 ms.
        """
        return self.step_seconds > 0.002 or self.reset_seconds > 0.25 or self.build_seconds > 1.0


class Probe(NamedTuple):
    settings: EnvSettings  # with what was found or guessed filled in
    spaces: Spaces
    measured: Measurements


def probe(config: Config) -> Probe:
    """Raises ConfigError for an environment that cannot be built, or whose results are wrong."""
    settings = config.env
    if config.version > 1 and atari.is_atari(spec := find_spec(settings.id)):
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


def _try(config: Config, settings: EnvSettings) -> Probe:
    began = time.monotonic()
    env = make_single(settings, disable_env_checker=True)
    build_seconds = time.monotonic() - began
    group, is_game, is_batched = None, sources.is_game(env), isinstance(env, FirstOfBatch)
    group_for: Any = _game_group if is_game else _batched_group if is_batched else _plain_group
    is_plain = not (is_game or is_batched)
    try:
        with _naming_wrong_results(settings.id, env) if is_plain else nullcontext():
            if not is_game:
                _refuse_game_keys(config)
            group = group_for(config, settings, env)
            settings, spaces = group.task.settings, group.task.spaces
            fixed_envs = _fixed_envs(settings, group.first) if is_batched else 0
            resets, steps, rows = _play(group)
    finally:
        if group:
            group.close()
        else:
            close_quietly(env, config.restart.hung_seconds)
    may_batch = is_plain and not atari.is_atari(find_spec(settings.id))
    if may_batch and (batched := make_batched(settings, 1)):
        with closing(batched):  # it must take the same arguments
            batched.reset(seed=0)
    measured = Measurements(
        build_seconds=build_seconds,
        fixed_envs=fixed_envs,
        reset_seconds=min(resets),
        step_seconds=statistics.median(steps),
        frame_bytes=frames.compress(rows[None]).frame_sizes.mean()
        * bool(images_of(spaces.observation)),
    )
    return Probe(settings, spaces, measured)


def _plain_group(config: Config, settings: EnvSettings, env: gym.Env[Any, Any]) -> Group:
    if settings.action_mask == "auto" or settings.life_loss_terminal:
        info = expect_result(settings.id, "reset", env.reset(seed=0))[1]
        given, settings = settings, _look_at_info(settings, env, info, masks.method_of(env))
        env = with_mask_observed(env, settings) if given.action_mask == "auto" else env
    settings = _with_layouts(config, settings, env.observation_space)
    spaces = describe_spaces(settings, env.observation_space, env.action_space)
    return PlainGroup(Task(settings, spaces, config.restart.hung_seconds), 1, lambda _: env)


def _batched_group(config: Config, settings: EnvSettings, env: FirstOfBatch) -> Group:
    if config.actors.parallel or config.actors.envs_per_process:
        raise ConfigError(
            f"actors.parallel: {settings.id} is a VectorEnv, and steps its environments itself; "
            "for more processes, raise actors.count"
        )
    inner = env.simulator.env
    settings = _look_at_info(settings, env, env.simulator.reset(0)[1], masks.method_of(inner))
    simulator = Simulator(inner, settings)
    settings = _with_layouts(config, settings, simulator.observation_space)
    spaces = describe_spaces(settings, simulator.observation_space, simulator.action_space)
    spaces = spaces.model_copy(update={"is_batched": True})
    return BatchedGroup(Task(settings, spaces, config.restart.hung_seconds), 1, simulator)


def _game_group(config: Config, settings: EnvSettings, env: Any) -> Group:
    if settings.life_loss_terminal:
        raise ConfigError("env.life_loss_terminal: not for a PettingZoo environment; use false")
    if settings.action_mask == "auto":
        games.learners_of(env, settings)
        first = next(turns.play(env, settings.id, 0), None)
        source = games.find_mask_source(env, settings, first[0].info if first else {})
        settings = settings.model_copy(update={"action_mask": source})
        env = games.with_masks_observed(env, settings)
    settings = _with_layouts(config, settings, games.shared_spaces(env, settings)[0])
    task = Task.of(config.model_copy(update={"env": settings}), games.describe_game(env, settings))
    return GameGroup(task, 1, lambda _: env)


def _refuse_game_keys(config: Config) -> None:
    env = config.env
    for key, is_set in {
        "env.agents": env.agents,
        "env.other_agents": env.other_agents != RANDOM,
        "env.agent_ids": env.agent_ids,
        "self_play.enabled": config.self_play.enabled,
    }.items():
        if is_set:
            raise ConfigError(f"{key}: only for a PettingZoo environment, and {env.id} is none")


def _fixed_envs(settings: EnvSettings, simulator: Simulator) -> int:
    """The simulator was asked for one environment."""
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


def _with_layouts(config: Config, settings: EnvSettings, space: gym.Space[Any]) -> EnvSettings:
    return layouts.with_guesses(settings, space, config.network) if config.version > 1 else settings


def _play(group: Group) -> tuple[list[float], list[float], np.ndarray]:
    """Returns the seconds that each reset and each step took, and the observations."""
    resets: list[float] = []
    steps: list[float] = []
    rows = []
    step, rng = group.task.no_rows(), np.random.default_rng(0)
    group.start({0: 0})
    while len(steps) < _STEPS and (not steps or sum(steps) + sum(resets[1:]) < _SECONDS):
        actions, began = random_actions(group.task.spaces, step.observation, rng), time.monotonic()
        step = group.step(step.envs, actions)
        for fault in group.faults:
            raise RunError(f"{group.task.settings.id} {fault.cause}")
        if not len(step.envs):
            continue
        (resets if step.flags[0] & FIRST and len(resets) < _STEPS else steps).append(
            time.monotonic() - began
        )
        rows.append(step.observation[0])
    return resets, steps, np.stack(rows)


@contextmanager
def _naming_wrong_results(env_id: str, env: gym.Env[Any, Any]) -> Iterator[None]:
    """A wrapper such as the time limit trips over a wrong result before it can be checked.

    So the innermost environment's latest result is kept, and is checked if anything fails.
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
        del inner.reset, inner.step  # or the cycle would keep it, and its licence, alive
