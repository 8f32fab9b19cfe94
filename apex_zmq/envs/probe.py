"""A first look at an environment: it is built once, stepped for a moment, and timed."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.config.schema import Config, EnvSettings
from apex_zmq.envs import atari, layouts, masks
from apex_zmq.envs.batched import make_batched
from apex_zmq.envs.checks import expect_result
from apex_zmq.envs.groups import FAULTS, PlainGroup, Task, close_quietly
from apex_zmq.envs.make import find_spec, import_code, make_single, with_mask_observed
from apex_zmq.envs.observations import images_of
from apex_zmq.envs.spaces import Spaces, describe_spaces, random_actions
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
    group = None
    try:
        with _naming_wrong_results(settings.id, env):
            if settings.action_mask == "auto" or settings.life_loss_terminal:
                settings, env = _look_at_info(settings, env)
            if config.version > 1:
                settings = layouts.with_guesses(settings, env.observation_space, config.network)
            spaces = describe_spaces(settings, env.observation_space, env.action_space)
            group = PlainGroup(
                Task(settings, spaces, config.restart.hung_seconds), 1, lambda _: env
            )
            resets, steps, rows = _play(group)
    finally:
        if group:
            group.close()
        else:
            close_quietly(env, config.restart.hung_seconds)
    if not atari.is_atari(find_spec(settings.id)) and (batched := make_batched(settings, 1)):
        with closing(batched):  # it must take the same arguments
            batched.reset(seed=0)
    measured = Measurements(
        build_seconds=build_seconds,
        reset_seconds=min(resets),
        step_seconds=statistics.median(steps),
        frame_bytes=frames.compress(rows[None]).frame_sizes.mean()
        * bool(images_of(spaces.observation)),
    )
    return Probe(settings, spaces, measured)


def _look_at_info(
    settings: EnvSettings, env: gym.Env[Any, Any]
) -> tuple[EnvSettings, gym.Env[Any, Any]]:
    info = expect_result(settings.id, "reset", env.reset(seed=0))[1]
    if settings.life_loss_terminal and "lives" not in info:
        raise ConfigError(f'env.life_loss_terminal: {settings.id} gives no info["lives"]')
    if settings.action_mask != "auto":
        return settings, env
    settings = settings.model_copy(update={"action_mask": masks.find_source(env, info)})
    return settings, with_mask_observed(env, settings)


def _play(group: PlainGroup) -> tuple[list[float], list[float], np.ndarray]:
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
        (resets if step.flags[0] & FIRST else steps).append(time.monotonic() - began)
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
            latest.extend([method, function(*arguments, **keywords)])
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
