"""Turns `env.id` into a Gymnasium `EnvSpec`, and builds the environment with its wrappers."""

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
from gymnasium.vector import VectorEnv, VectorWrapper

from apex_zmq.config.environment import DATASET, EXTERNAL, UNWRAPPED_RETURN, EnvSettings
from apex_zmq.config.validate import nearest
from apex_zmq.config.variables import expand
from apex_zmq.envs.building import atari, envpool_tasks, masks, minigrid, sources
from apex_zmq.envs.building.envpool_tasks import ENVPOOL
from apex_zmq.envs.building.vector_wrappers import AsVectorEnv, UnwrappedReturns, steps_a_batch
from apex_zmq.envs.games import games
from apex_zmq.envs.stepping.checks import as_number, show
from apex_zmq.envs.stepping.vector import FirstOfBatch, Simulator, declare_autoreset
from apex_zmq.errors import ConfigError, describe_error
from apex_zmq.imports import find_class, import_own, require

_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
}


def is_built_here(env_id: str) -> bool:
    return env_id not in (DATASET, EXTERNAL)


def find_spec(env_id: str) -> EnvSpec:
    if not is_built_here(env_id):
        return EnvSpec(env_id)
    module, _, name = env_id.rpartition(":")
    minigrid.register(name)
    if (package := module.partition(".")[0]) in (ENVPOOL, sources.PETTINGZOO):
        require(package, f"env.id: {env_id}", package)
    own = import_own(module, "env.id") if module else None
    if own and module == ENVPOOL:
        return envpool_tasks.find_task(own, name)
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
        if game := sources.registered_games().get(name):
            return sources.game_spec(*game)
        raise ConfigError(f"env.id: {_describe_missing(own, name)}")
    kind = getattr(own, name)
    if found := sources.maker_spec(own, name):
        return found
    if not (isinstance(kind, type) and issubclass(kind, gym.Env)):
        raise ConfigError(f"env.id: {env_id} is {_describe_other(kind)}")
    return EnvSpec(name, cast(Any, kind))


def _describe_missing(module: ModuleType, name: str) -> str:
    missing = f"{getattr(module, '__file__', module.__name__)} neither defines nor registers {name}"
    package, found = module.__name__.partition(".")[0], vars(module).items()
    kinds = [key for key, v in found if isinstance(v, type) and issubclass(v, gym.Env)]
    kinds += [key for key, spec in gym.registry.items() if package in str(spec.entry_point)]
    kinds += sources.registered_games() if "/" in name else []
    functions = [
        f"{key}()"
        for key, value in found
        if inspect.isfunction(value) and "register" in key and value.__module__.startswith(package)
    ]
    cutoff = 0 if name.isidentifier() else 0.8
    if alike := difflib.get_close_matches(name, kinds, n=1, cutoff=cutoff):
        return f"{missing}; did you mean {alike[0]}?"
    return (
        f"{missing} when it is imported. If it registers its environments through a function, "
        f"such as {(functions or ['register_envs()'])[0]}, call that in a module of your own, and "
        f"use the id my_module:{name}"
    )


def _describe_other(value: Any) -> str:
    """Returns an error's text for an `env.id` that names `value`, which is no environment class."""
    if isinstance(value, (gym.Env, VectorEnv, *sources.game_classes())):
        return "an environment that is built already; name its class"
    if not isinstance(value, type):
        kind = "function" if inspect.isroutine(value) else type(value).__name__
        return (
            f"a {kind}; name a subclass of gymnasium.Env, an id that the module registers, or a "
            "function that a module of your own defines"
        )
    if any(base.__module__.startswith("gym.") for base in value.__mro__):
        return (
            "an environment of the old gym package; make it a subclass of gymnasium.Env, or wrap "
            "it with shimmy's GymV21CompatibilityV0"
        )
    bases = ", ".join(base.__name__ for base in value.__bases__)
    return f"a class that derives from {bases}; make it a subclass of gymnasium.Env"


def import_code(settings: EnvSettings) -> None:
    """Makes the imports that building the environment would make."""
    spec = find_spec(settings.id)
    entry_point = spec.entry_point or spec.vector_entry_point
    try:
        if isinstance(entry_point, str):
            load_env_creator(entry_point)
    except Exception as error:
        raise ConfigError(f"env.id: {settings.id}: {describe_error(error)}") from error
    for wrapper in settings.wrappers:
        if module := wrapper.id.rpartition(":")[0]:
            import_own(module, "env.wrappers")


def make_single(settings: EnvSettings, *, render: bool = False, **more: Any) -> gym.Env[Any, Any]:
    """Builds one environment: a Gymnasium one, the first of a `VectorEnv`, or a PettingZoo game.

    With `render`, it renders RGB arrays if it can. Further keywords go to `gym.make`.
    """
    if not is_built_here(settings.id):
        raise ConfigError(
            f"env.id is {settings.id}, so there is no environment to play; name one with --set "
            "env.id=ID, or let `serve` answer clients"
        )
    spec = find_spec(settings.id)
    drawing = _drawing_kwargs(spec) if render else {}
    env: Any
    if atari.is_preprocessed(spec, settings):
        env = atari.SingleGame(spec, settings, render=render)
    elif sources.is_for_gym_make(spec):
        more |= drawing | (atari.stickiness(settings) if atari.is_ale(spec) else {})
        env = gym.make(spec, **{**more, **expand(settings.kwargs, "env.kwargs")})
    else:
        env = _build(spec, settings, {"num_envs": 1, **drawing})
    if isinstance(env, VectorEnv) or steps_a_batch(env):
        return FirstOfBatch(_as_simulator(env, settings))
    if sources.is_game(env):
        from apex_zmq.envs.games.game_wrappers import base_of, with_unwrapped_returns

        if settings.wrappers:
            env = with_unwrapped_returns(env)
            env = _wrap(env, settings, base_of(env), "pettingzoo.utils.wrappers")
        env = games.with_state(games.with_agent_ids(env, settings), settings)
        return games.with_masks_observed(env, settings)
    if settings.wrappers:
        env = _wrap(_UnwrappedReturn(env), settings, gym.Wrapper, "gymnasium.wrappers")
    return with_mask_observed(minigrid.adapt(env), settings)


def make_simulator(settings: EnvSettings, count: int, seed: int, *, render: bool) -> Simulator:
    """Builds a `VectorEnv` of `count` environments, unless it insists on another number."""
    spec = find_spec(settings.id)
    drawing = _drawing_kwargs(spec) if render else {}
    env = _build(spec, settings, {"num_envs": count, "seed": seed, **drawing})
    return _as_simulator(env, settings)


def with_mask_observed(env: gym.Env[Any, Any], settings: EnvSettings) -> gym.Env[Any, Any]:
    if masks.needs_wrapper(settings.action_mask, env.observation_space):
        return masks.MaskObserved(env, settings.id, settings.action_mask)
    return env


def _build(spec: EnvSpec, settings: EnvSettings, offered: dict[str, Any]) -> Any:
    """Builds an environment that `gym.make` cannot, passing the `offered` keywords it accepts."""
    given = expand(settings.kwargs, "env.kwargs")
    if spec.entry_point is None:
        kwargs: dict[str, Any] = {k: v for k, v in offered.items() if k != "seed"} | given
        return gym.make_vec(spec.id, **kwargs)
    kwargs = spec.kwargs | envpool_tasks.game_kwargs(spec, settings) | given
    env = sources.call(sources.maker_of(spec), offered, kwargs)
    if not (isinstance(env, gym.Env | VectorEnv) or sources.is_game(env)):
        raise ConfigError(
            f"env.id: {settings.id} returned {show(env)}; expected a gymnasium.Env, a VectorEnv or "
            "a PettingZoo environment"
        )
    return env


def _as_simulator(env: Any, settings: EnvSettings) -> Simulator:
    env = env if isinstance(env, VectorEnv) else AsVectorEnv(env)
    envpool_tasks.expect_true_scores(env, settings)
    declare_autoreset(env, settings)  # before the wrappers, which read it
    if settings.wrappers:
        env = _wrap(UnwrappedReturns(env), settings, VectorWrapper, "gymnasium.wrappers.vector")
    return Simulator(env, settings)


def _wrap(env: Any, settings: EnvSettings, base: type[Any], library: str) -> Any:
    """Applies `env.wrappers`. A name without a module is looked up in the module `library`."""
    for wrapper in settings.wrappers:
        name = wrapper.id if ":" in wrapper.id else f"{library}:{wrapper.id}"
        env = find_class(name, base, "env.wrappers")(env, **expand(wrapper.kwargs, "env.wrappers"))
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


def _drawing_kwargs(spec: EnvSpec) -> dict[str, Any]:
    maker: Any = spec.entry_point or spec.vector_entry_point
    maker = load_env_creator(maker) if isinstance(maker, str) else maker
    metadata = getattr(maker, "metadata", None)  # a function has none, and is simply asked
    can_draw = not isinstance(metadata, dict) or "rgb_array" in metadata.get("render_modes", ())
    return {"render_mode": "rgb_array"} if can_draw else {}
