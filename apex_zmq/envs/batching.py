"""How an actor's environments step together: natively, one after another, or in processes."""

import contextlib
import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_zmq import pulse
from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs import atari, masks
from apex_zmq.envs.actions import DiscreteActions, describe_actions
from apex_zmq.envs.infos import ChosenInfo
from apex_zmq.envs.make import find_spec, make_single
from apex_zmq.envs.workers import Workers

_SLOW_SECONDS = 0.002  # of one step; a round trip to another process costs a tenth of it

Vector = VectorEnv[Any, Any, Any]


def make_vector(settings: EnvSettings, count: int, parallel: bool | None, render: bool) -> Vector:
    """With next-step autoreset. Where `parallel` is None, a few trial steps decide."""
    if not (parallel or render) and (native := _make_native(settings, count)):
        return native

    def make(render: bool = False) -> gym.Env[Any, Any]:
        pulse.beat()
        env = make_single(settings, render=render, disable_env_checker=True)
        return ChosenInfo(env, settings.info_metrics)

    if parallel is None and count > 1 and not render:
        with contextlib.closing(make()) as trial:
            parallel = _is_slow(settings, trial)
    if parallel and not render:
        return Workers(make, count)
    makers = [lambda: make(render), *[make] * (count - 1)]
    return gym.vector.SyncVectorEnv(makers, copy=False)


def _make_native(settings: EnvSettings, count: int) -> Vector | None:
    spec = find_spec(settings.id)
    if settings.wrappers or settings.action_mask in ("info", "method"):
        return None
    if atari.is_atari(spec):
        return atari.make_vector(spec, settings, count)
    if not spec.vector_entry_point or spec.additional_wrappers or settings.info_metrics:
        return None
    kwargs: dict[str, Any] = settings.kwargs
    native = gym.make_vec(spec.id, count, **kwargs)
    if native.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return native
    native.close()
    return None


def _is_slow(settings: EnvSettings, env: gym.Env[Any, Any]) -> bool:
    """Whether each of three steps is, so that no hiccup decides."""
    actions, ended = describe_actions(settings.id, env.action_space), True
    for _ in range(3):
        if ended:
            observation = env.reset(seed=0)[0]
        action = np.zeros((1, *actions.stored.shape), actions.stored.dtype)
        if settings.is_masked and isinstance(actions, DiscreteActions):
            parts = np.split(np.ravel(observation[masks.KEY]), np.cumsum(actions.counts[:-1]))
            action.flat[:] = [np.argmax(part != 0) for part in parts]
        began = time.monotonic()
        observation, _, terminated, truncated, _ = env.step(actions.decode(action)[0])
        if time.monotonic() - began < _SLOW_SECONDS:
            return False
        pulse.beat()
        ended = terminated or truncated
    return True
