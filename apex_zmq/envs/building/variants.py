"""Variants of a run's environment: held-out conditions, a curriculum's stages, a render mode."""

from typing import Any

import gymnasium as gym

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.schema import Config
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.make import find_spec, make_single
from apex_zmq.envs.stepping.probe import Measurements, probe
from apex_zmq.errors import ConfigError, describe_error
from apex_zmq.spaces.spaces import Spaces


def expect_variants_to_fit(config: Config, spaces: Spaces) -> None:
    """Checks now that the environments of evaluation and the curriculum work with these spaces."""
    if (held_out := config.for_evaluation()).env != config.env:
        expect_to_fit(held_out, spaces, "evaluation.env")
    for number, stage in enumerate(config.curriculum.stages):
        env = config.env.with_kwargs(config.curriculum.kwargs_at(stage.env_steps))
        if env != config.env:
            variant = config.model_copy(update={"env": env})
            expect_to_fit(variant, spaces, f"curriculum.stages.{number}")


def expect_to_fit(config: Config, spaces: Spaces, key: str) -> Measurements:
    """Raises ConfigError, which names `key`, unless the environment works and has these spaces."""
    try:
        found = probe(config)
    except ConfigError as error:
        raise ConfigError(f"{key}: {str(error).removeprefix('env: ')}") from error
    if found.spaces.like(spaces) != spaces:
        raise ConfigError(
            f"{key}: the spaces become {found.spaces}, and the policy's are {spaces}; they must "
            "stay the same"
        )
    return found.measured


def make_with_render_mode(settings: EnvSettings, render_mode: str | None) -> gym.Env[Any, Any]:
    """Builds one environment with this `render_mode`, for users to step in their own code."""
    if render_mode and atari.is_preprocessed(find_spec(settings.id), settings):
        if render_mode not in ("rgb_array", "human"):
            raise ConfigError(f"render_mode: expected rgb_array or human, not {render_mode!r}")
        game = make_single(settings, render=True)
        return gym.wrappers.HumanRendering(game) if render_mode == "human" else game
    if render_mode:
        settings = settings.with_kwargs({"render_mode": render_mode})
    try:
        return make_single(settings)
    except TypeError as error:
        raise ConfigError(f"{settings.id} could not be made: {describe_error(error)}") from error
