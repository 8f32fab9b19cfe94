"""Builds EnvPool's environments. Its Atari games get the same settings as ale-py's."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorWrapper

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.validate import nearest
from apex_zmq.envs.building import atari
from apex_zmq.errors import ConfigError

ENVPOOL = "envpool"

# What EnvPool would do here falsifies scores, and is done later in the pipeline.
_FALSIFYING = {"reward_clip": "algorithm.clip_rewards", "episodic_life": "env.life_loss_terminal"}


def find_task(envpool: ModuleType, name: str) -> EnvSpec:
    if name not in (names := envpool.list_all_envs()):
        raise ConfigError(f"env.id: EnvPool has no {name}; did you mean {nearest(name, names)}?")
    task = envpool.make_spec(name)
    return EnvSpec(
        atari.ENVPOOL_GAME if type(task).__name__ == "AtariEnvSpec" else ENVPOOL,
        cast(Any, functools.partial(_Reseedable, functools.partial(envpool.make_gymnasium, name))),
        reward_threshold=task.reward_threshold,
    )


def is_envpool(env: Any) -> bool:
    return any(kind.__module__.startswith(f"{ENVPOOL}.") for kind in type(env).__mro__)


def game_kwargs(spec: EnvSpec, settings: EnvSettings) -> dict[str, Any]:
    """Returns the default arguments of an EnvPool Atari game, which `env.kwargs` override."""
    if spec.name != atari.ENVPOOL_GAME:
        return {}
    if "envpool_preprocessing" in settings.allow:
        return atari.stickiness(settings)
    if settings.kwargs.get("stack_num", 1) != 1:
        raise ConfigError("env.kwargs.stack_num: cannot be set; use env.frame_stack")
    is_grey = settings.kwargs.get("gray_scale", True)
    return {**atari.stickiness(settings), "stack_num": 1, "drops_channel_axis": is_grey}


def expect_true_scores(env: Any, settings: EnvSettings) -> None:
    """Refuses EnvPool's reward clipping and episodic life, which would falsify reported scores.

    It looks at the built environment and not at the config, since a user's function may build it.
    """
    if not is_envpool(inner := env.unwrapped) or "envpool_preprocessing" in settings.allow:
        return
    for key, own in _FALSIFYING.items():
        if inner.config.get(key):
            where = f"env.kwargs.{key}" if key in settings.kwargs else f"env.id: EnvPool's {key}"
            raise ConfigError(f"{where}: cannot be set, since it falsifies scores; use {own}")


class _Reseedable(VectorWrapper):
    """Lets `reset` take a new seed, by building EnvPool again: it takes a seed only when built."""

    def __init__(
        self,
        make: Callable[..., Any],
        num_envs: int,
        seed: int = 0,
        render_mode: str | None = None,
        drops_channel_axis: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("batch_size"):
            raise ConfigError(
                "env.kwargs.batch_size: cannot be set; an actor steps all its environments together"
            )
        kwargs = {"num_threads": 1, **kwargs}  # the other cores belong to the other roles
        self._make = functools.partial(make, num_envs=num_envs, render_mode=render_mode, **kwargs)
        super().__init__(self._make(seed=seed))
        self._unused_seed: int | None = seed
        self._drops_channel_axis = drops_channel_axis
        if drops_channel_axis:
            _, *shape = self.single_observation_space.shape or ()
            self.single_observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        batch_space = gym.vector.utils.batch_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed not in (None, self._unused_seed):
            self.env.close()
            self.env = self._make(seed=seed % 2**31)
        self._unused_seed = None
        return self._shown(*self.env.reset(options=options))

    def step(self, actions: Any) -> Any:
        return self._shown(*self.env.step(actions))

    def _shown(self, observations: Any, *rest: Any) -> Any:
        return observations[:, 0] if self._drops_channel_axis else observations, *rest
