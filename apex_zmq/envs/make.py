"""Find and build the environment that a config names."""

import difflib
import inspect
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from apex_zmq.config.schema import UNWRAPPED_RETURN, EnvSettings, WrapperSettings
from apex_zmq.config.validate import nearest
from apex_zmq.envs import atari, minigrid
from apex_zmq.envs.checks import as_number
from apex_zmq.envs.masks import MaskObserved
from apex_zmq.errors import ConfigError, describe_error
from apex_zmq.imports import find_class, import_own, require

_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
}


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
        for package, (extra, needed) in _EXTRAS.items():
            if str(spec.entry_point).startswith(package):
                require(extra, f"env.id: {name}", needed)
        return spec
    if own is None:
        raise ConfigError(
            f"env.id: unknown environment {name}; did you mean {nearest(name, [*gym.registry])}? "
            f"For one of your own, name the module that registers or defines it: my_module:{name}"
        )
    if not hasattr(own, name):
        raise ConfigError(f"env.id: {_describe_missing(own, name)}")
    kind = getattr(own, name)
    if not (isinstance(kind, type) and issubclass(kind, gym.Env)):
        raise ConfigError(f"env.id: {env_id} is {_describe_other(kind)}")
    return EnvSpec(name, cast(Any, kind))


def _describe_missing(module: ModuleType, name: str) -> str:
    missing = f"{getattr(module, '__file__', module.__name__)} neither defines nor registers {name}"
    package, found = module.__name__.partition(".")[0], vars(module).items()
    kinds = [key for key, v in found if isinstance(v, type) and issubclass(v, gym.Env)]
    kinds += [key for key, spec in gym.registry.items() if package in str(spec.entry_point)]
    functions = [
        f"{key}()"
        for key, value in found
        if inspect.isfunction(value) and "register" in key and value.__module__.startswith(package)
    ]
    if alike := difflib.get_close_matches(
        name, kinds, n=1, cutoff=0 if name.isidentifier() else 0.8
    ):
        return f"{missing}; did you mean {alike[0]}?"
    return (
        f"{missing} when it is imported. If it registers its environments through a function, "
        f"such as {(functions or ['register_envs()'])[0]}, call that in a module of your own, and "
        f"use the id my_module:{name}"
    )


def _describe_other(value: Any) -> str:
    """Says what an id names in place of an environment, and what to do about it."""
    if isinstance(value, gym.Env):
        return "an environment that is built already; name its class"
    if not isinstance(value, type):
        kind = "function" if inspect.isroutine(value) else type(value).__name__
        return f"a {kind}; name a subclass of gymnasium.Env, or an id that the module registers"
    if any(base.__module__.startswith("gym.") for base in value.__mro__):
        return (
            "an environment of the old gym package; make it a subclass of gymnasium.Env, or wrap "
            "it with shimmy's GymV21CompatibilityV0"
        )
    bases = ", ".join(base.__name__ for base in value.__bases__)
    return f"a class that derives from {bases}; make it a subclass of gymnasium.Env"


def import_code(settings: EnvSettings) -> None:
    """Makes the imports that building the environment would make."""
    entry_point = find_spec(settings.id).entry_point
    try:
        if isinstance(entry_point, str):
            load_env_creator(entry_point)
    except Exception as error:
        raise ConfigError(f"env.id: {settings.id}: {describe_error(error)}") from error
    for wrapper in settings.wrappers:
        _find_wrapper(wrapper)


def make_single(settings: EnvSettings, *, render: bool = False, **more: Any) -> gym.Env[Any, Any]:
    """Builds one environment.

    With `render`, it gives pictures if it can. `more` go to `gym.make`.
    """
    spec = find_spec(settings.id)
    env: gym.Env[Any, Any]
    if atari.is_preprocessed(spec, settings):
        env = atari.SingleGame(spec, settings, render=render)
    else:
        more |= {"render_mode": "rgb_array"} if render and _can_render(spec) else {}
        more |= atari.stickiness(settings) if atari.is_atari(spec) else {}
        env = gym.make(spec, **{**more, **settings.kwargs})
    if settings.wrappers:
        env = _UnwrappedReturn(env)
    for wrapper in settings.wrappers:
        env = _find_wrapper(wrapper)(env, **wrapper.kwargs)
    return with_mask_observed(minigrid.adapt(env), settings)


def with_mask_observed(env: gym.Env[Any, Any], settings: EnvSettings) -> gym.Env[Any, Any]:
    if settings.action_mask in ("info", "method"):
        return MaskObserved(env, settings.id, settings.action_mask)
    return env


class _UnwrappedReturn(gym.Wrapper[Any, Any, Any, Any]):
    """Adds the episode's return so far to `info`, before any of `env.wrappers` changes a reward."""

    _total = 0.0

    def reset(self, **arguments: Any) -> Any:
        self._total = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = result
            self._total += float(as_number(reward, "reward"))
            info = {**info, UNWRAPPED_RETURN: self._total}
        except (TypeError, ValueError):
            return result  # a wrapper may yet put it right, as one that weighs several rewards does
        return observation, reward, terminated, truncated, info


def _can_render(spec: EnvSpec) -> bool:
    maker: Any = spec.entry_point
    maker = load_env_creator(maker) if isinstance(maker, str) else maker
    metadata = getattr(maker, "metadata", None)  # a function has none, and is simply asked
    return not isinstance(metadata, dict) or "rgb_array" in metadata.get("render_modes", ())


def _find_wrapper(wrapper: WrapperSettings) -> type[gym.Wrapper[Any, Any, Any, Any]]:
    name = wrapper.id if ":" in wrapper.id else f"gymnasium.wrappers:{wrapper.id}"
    return find_class(name, gym.Wrapper, "env.wrappers")
