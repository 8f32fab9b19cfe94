"""Find and build the environment that a config names."""

import importlib
import os
import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_zmq.config.schema import EnvSettings
from apex_zmq.config.validate import nearest
from apex_zmq.envs import atari, minigrid
from apex_zmq.errors import ConfigError


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    minigrid.register(name)
    try:
        if module:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            importlib.import_module(module)
        namespace, base, version = parse_env_id(name)
    except Exception as error:
        raise ConfigError(f"env.id: {env_id}: {type(error).__name__}: {error}") from error
    if version is None:
        name = get_env_id(namespace, base, find_highest_version(namespace, base))
    if name not in gym.registry:
        raise ConfigError(
            f"env.id: unknown environment {name}; did you mean {nearest(name, [*gym.registry])}? "
            f"For one of your own, name the module that registers it: my_module:{name}"
        )
    return gym.registry[name]


def make_single(settings: EnvSettings) -> gym.Env[Any, Any]:
    spec = find_spec(settings.id)
    if atari.is_atari(spec):
        return atari.SingleGame(spec, settings)
    return _make_plain(spec, settings.kwargs)


def make_vector(settings: EnvSettings, count: int) -> VectorEnv[Any, Any, Any]:
    """With next-step autoreset: the environment's native vector version, where that has it."""
    spec = find_spec(settings.id)
    if atari.is_atari(spec):
        return atari.make_vector(spec, settings, count)
    kwargs: dict[str, Any] = settings.kwargs
    if spec.vector_entry_point and not spec.additional_wrappers:
        native = gym.make_vec(spec.id, count, **kwargs)
        if native.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
            return native
        native.close()
    unchecked = {"disable_env_checker": True, **kwargs}
    return gym.vector.SyncVectorEnv([lambda: _make_plain(spec, unchecked)] * count, copy=False)


def _make_plain(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    env = gym.make(spec.id, **kwargs)
    return minigrid.OneHot(env) if minigrid.is_minigrid(env.observation_space) else env
