"""Gathers from a config all that a process needs to build and check a PettingZoo game."""

from typing import Any

from apex_zmq.config.environment import RANDOM, EnvSettings
from apex_zmq.config.schema import Config
from apex_zmq.envs.games import games, turns
from apex_zmq.envs.games.game_stepper import GameStepper
from apex_zmq.envs.games.lineups import TAGS, Lineups
from apex_zmq.envs.stepping.steppers import Task
from apex_zmq.errors import ConfigError
from apex_zmq.spaces import axes
from apex_zmq.spaces.spaces import Spaces


def game_task(config: Config, settings: EnvSettings, spaces: Spaces) -> Task:
    assert spaces.agents
    lineups = Lineups.of(config.self_play, spaces.agents)
    return Task(
        settings,
        spaces,
        config.restart.hung_seconds,
        stepper_metrics=tuple(lineups.metrics),
        stepper_code=(settings.other_agents, *lineups.opponents),
        tags=TAGS,
        lineups=lineups,
        most_moves=config.evaluation.max_steps,
    )


def probing_stepper(config: Config, settings: EnvSettings, env: Any) -> GameStepper:
    """Returns a stepper for a trial of `env`, having found `env.action_mask` and `env.layout`."""
    if settings.life_loss_terminal:
        raise ConfigError("env.life_loss_terminal: not for a PettingZoo environment; use false")
    if games.needs_state(env, settings, config.network.critic_only):
        settings = settings.model_copy(update={"observe_state": True})
        env = games.with_state(env, settings)
    if settings.action_mask == "auto":
        games.learners_of(env, settings)
        first = next(turns.play(env, settings.id, 0), None)
        source = games.find_mask_source(env, settings, first[0].info if first else {})
        settings = settings.model_copy(update={"action_mask": source})
        env = games.with_masks_observed(env, settings)
    settings = axes.with_guesses(settings, games.shared_spaces(env, settings)[0], config.network)
    task = game_task(config, settings, games.describe_game(env, settings))
    return GameStepper(task, 1, lambda _: env)


def refuse_game_keys(config: Config) -> None:
    """Raises ConfigError if the config sets a key that only a game can use."""
    env = config.env
    for key, is_set in {
        "env.agents": env.agents,
        "env.other_agents": env.other_agents != RANDOM,
        "env.agent_ids": env.agent_ids,
        "env.observe_state": env.observe_state,
        "self_play.enabled": config.self_play.enabled,
    }.items():
        if is_set:
            raise ConfigError(f"{key}: only for a PettingZoo environment, and {env.id} is none")
