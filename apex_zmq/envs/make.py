"""Find and build the environment that a config names."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from apex_zmq.config.schema import EnvSettings, WrapperSettings
from apex_zmq.config.validate import nearest
from apex_zmq.envs import atari, minigrid
from apex_zmq.envs.actions import describe_actions
from apex_zmq.envs.masks import MaskObserved
from apex_zmq.errors import ConfigError
from apex_zmq.imports import find_class, import_own, require


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    minigrid.register(name)
    own = import_own(module, "env.id") if module else None
    try:
        namespace, base, version = parse_env_id(name)
    except gym.error.Error as error:
        raise ConfigError(f"env.id: {env_id}: {error}") from error
    if version is None:
        name = get_env_id(namespace, base, find_highest_version(namespace, base))
    if name in gym.registry:
        spec = gym.registry[name]
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
            require("mujoco", f"env.id: {name}", "mujoco")
        return spec
    if hasattr(own, name):
        kind: Any = find_class(env_id, gym.Env, "env.id")
        return EnvSpec(name, kind)
    if own:
        kinds = [k for k, v in vars(own).items() if isinstance(v, type) and issubclass(v, gym.Env)]
        raise ConfigError(
            f"env.id: {getattr(own, '__file__', module)} neither defines nor registers {name}; "
            f"did you mean {nearest(name, kinds or [*gym.registry])}?"
        )
    raise ConfigError(
        f"env.id: unknown environment {name}; did you mean {nearest(name, [*gym.registry])}? "
        f"For one of your own, name the module that registers or defines it: my_module:{name}"
    )


def make_single(settings: EnvSettings, *, render: bool = False, **more: Any) -> gym.Env[Any, Any]:
    """With `render`, it gives pictures if it can. `more` are for `gym.make`."""
    spec = find_spec(settings.id)
    env: gym.Env[Any, Any]
    if atari.is_atari(spec):
        env = atari.SingleGame(spec, settings, render=render)
    else:
        more |= {"render_mode": "rgb_array"} if render and _can_render(spec) else {}
        env = gym.make(spec, **{**more, **settings.kwargs})
    for wrapper in settings.wrappers:
        env = _wrap(env, wrapper)
    if minigrid.is_minigrid(env.observation_space):
        env = minigrid.OneHot(env)
    if settings.action_mask in ("info", "method"):
        actions = describe_actions(settings.id, env.action_space)
        env = MaskObserved(env, settings.action_mask, actions)
    return env


def _can_render(spec: EnvSpec) -> bool:
    maker: Any = spec.entry_point
    maker = gym.envs.registration.load_env_creator(maker) if isinstance(maker, str) else maker
    metadata = getattr(maker, "metadata", None)  # a function has none, and is simply asked
    return not isinstance(metadata, dict) or "rgb_array" in metadata.get("render_modes", ())


def _wrap(env: gym.Env[Any, Any], wrapper: WrapperSettings) -> gym.Env[Any, Any]:
    name = wrapper.id if ":" in wrapper.id else f"gymnasium.wrappers:{wrapper.id}"
    return find_class(name, gym.Wrapper, "env.wrappers")(env, **wrapper.kwargs)
