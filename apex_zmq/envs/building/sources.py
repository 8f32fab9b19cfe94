"""Recognizes an `env.id` that names something `gym.make` cannot build.

That is a `VectorEnv`, a PettingZoo environment (a game), or a function that returns an environment.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from apex_zmq.imports import is_own_function

PETTINGZOO = "pettingzoo"


def game_classes() -> tuple[type, ...]:
    """Returns PettingZoo's two base classes, or none if nothing has imported PettingZoo."""
    zoo = sys.modules.get(PETTINGZOO)
    return (zoo.AECEnv, zoo.ParallelEnv) if zoo else ()


def is_game(env: Any) -> bool:
    return isinstance(env, game_classes())


def registered_games() -> dict[str, tuple[str, Any]]:
    """Maps each id that PettingZoo registers to its API (`parallel`, else `aec`) and its spec."""
    zoo = sys.modules.get(PETTINGZOO)
    return {name: (api, spec) for api, registry in _registries(zoo) for name, spec in registry}


def game_spec(api: str, spec: Any) -> EnvSpec:
    return EnvSpec(PETTINGZOO, functools.partial(sys.modules[PETTINGZOO].make, api, spec))


def maker_spec(module: ModuleType, name: str) -> EnvSpec | None:
    """Returns a spec if `name` is a VectorEnv class, a game or a user's function, or else None."""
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


def maker_of(spec: EnvSpec) -> Any:
    maker = spec.entry_point
    return load_env_creator(maker) if isinstance(maker, str) else maker


def is_for_gym_make(spec: EnvSpec) -> bool:
    maker = maker_of(spec)
    if _is_subclass(maker, VectorEnv) or getattr(maker, "is_vector_env", False) is True:
        return False
    return maker is not None if gym.registry.get(spec.id) is spec else _is_subclass(maker, gym.Env)


def call(maker: Callable[..., Any], offered: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    """Calls a class or a function with `kwargs`, and with those of `offered` that it accepts."""
    return maker(**{key: offered[key] for key in _taken(maker) & offered.keys()} | kwargs)


def takes_num_envs(spec: EnvSpec) -> bool:
    return spec.entry_point is None or "num_envs" in _taken(maker_of(spec))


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
