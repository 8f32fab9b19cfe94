"""What an id can name besides a Gymnasium environment.

That is a `VectorEnv`, a PettingZoo environment, a task of EnvPool, or a function that returns one.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper

from apex_zmq.config.validate import nearest
from apex_zmq.errors import ConfigError
from apex_zmq.imports import is_own_function

ENVPOOL, PETTINGZOO = "envpool", "pettingzoo"


def game_classes() -> tuple[type, ...]:
    """Returns PettingZoo's two base classes. Nothing derives from them before it is imported."""
    zoo = sys.modules.get(PETTINGZOO)
    return (zoo.AECEnv, zoo.ParallelEnv) if zoo else ()


def is_game(env: Any) -> bool:
    return isinstance(env, game_classes())


def envpool_spec(envpool: ModuleType, name: str) -> EnvSpec:
    if name not in (names := envpool.list_all_envs()):
        raise ConfigError(f"env.id: EnvPool has no {name}; did you mean {nearest(name, names)}?")

    def make(num_envs: int, seed: int = 0, render_mode: str | None = None, **kwargs: Any) -> Any:
        kwargs = {"num_threads": 1, **kwargs}  # the other cores belong to the other roles
        pool = envpool.make_gymnasium(
            name, num_envs=num_envs, seed=seed, render_mode=render_mode, **kwargs
        )
        return _SeededOnce(pool)

    threshold = envpool.make_spec(name).reward_threshold
    return EnvSpec(ENVPOOL, cast(Any, make), reward_threshold=threshold)


class _SeededOnce(VectorWrapper):
    """EnvPool takes its seed when it is built, and warns of one that `reset` is given."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(options=options)


def registered_games() -> dict[str, tuple[str, Any]]:
    """Returns the API and the spec of each id in PettingZoo's registry, parallel if it has both."""
    zoo = sys.modules.get(PETTINGZOO)
    return {name: (api, spec) for api, registry in _registries(zoo) for name, spec in registry}


def game_spec(api: str, spec: Any) -> EnvSpec:
    return EnvSpec(PETTINGZOO, functools.partial(sys.modules[PETTINGZOO].make, api, spec))


def maker_spec(module: ModuleType, name: str) -> EnvSpec | None:
    """Returns a spec for a module's class or function, if that is one which may be called."""
    maker = getattr(module, name)
    if _is_subclass(maker, (VectorEnv, *game_classes())) or is_own_function(maker, module):
        return EnvSpec(name, maker)
    # Such as tictactoe_v3:env, which is another name for an id in PettingZoo's registry.
    for api, registry in _registries(sys.modules.get(PETTINGZOO)):
        for _, spec in registry:
            home, _, attribute = str(spec.entry_point).partition(":")
            if maker is getattr(sys.modules.get(home), attribute, spec.entry_point):
                return game_spec(api, spec)
    return None


def is_for_gym_make(spec: EnvSpec) -> bool:
    maker = spec.entry_point
    if gym.registry.get(spec.id) is spec:
        return maker is not None
    return _is_subclass(maker, gym.Env) and not _is_subclass(maker, VectorEnv)


def call(maker: Callable[..., Any], offered: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    """Calls a class or a function with `kwargs`, and with what it can take of the `offered`."""
    return maker(**{key: offered[key] for key in _taken(maker) & offered.keys()} | kwargs)


def takes_num_envs(spec: EnvSpec) -> bool:
    return spec.entry_point is None or "num_envs" in _taken(spec.entry_point)


def _taken(maker: Any) -> set[str]:
    parameters = inspect.signature(maker).parameters
    taken = {*parameters}
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        taken |= {"render_mode", "num_envs"} if _is_subclass(maker, VectorEnv) else {"render_mode"}
    if "num_envs" not in taken:
        taken.discard("seed")  # any other environment is seeded by its reset
    return taken


def _is_subclass(maker: Any, bases: Any) -> bool:
    return isinstance(maker, type) and issubclass(maker, bases)


def _registries(zoo: ModuleType | None) -> list[tuple[str, Any]]:
    if zoo is None:
        return []
    return [("aec", zoo.aec_registry.items()), ("parallel", zoo.parallel_registry.items())]
