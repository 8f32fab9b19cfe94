"""Check a config against its environment and algorithm, and fill in the defaults they decide."""

from contextlib import closing
from typing import NamedTuple

import torch

from apex_zmq import algorithms
from apex_zmq.config.schema import AlgorithmSection, Config, EnvSettings, NetworkSettings
from apex_zmq.envs import atari
from apex_zmq.envs.make import find_spec
from apex_zmq.envs.spaces import ObservationSpace, Spaces
from apex_zmq.envs.vector import Environments
from apex_zmq.errors import ConfigError
from apex_zmq.networks.torsos import NATURE_CONVOLUTIONS, NATURE_MIN_SIDE


class Plan(NamedTuple):
    config: Config  # with every key set
    spaces: Spaces


def resolve(config: Config) -> Plan:
    """Builds one environment and one network, so that no later step fails for the config."""
    settings = algorithms.find(config.algorithm.name).read_settings(config)
    env, evaluation = config.env, config.evaluation
    if atari.is_atari(find_spec(env.id)):
        env = env.with_defaults(frame_stack=4)
        settings = settings.with_defaults(clip_rewards=True)
        evaluation = evaluation.with_defaults(episodes=5, every_steps=20_000)
    elif env.sticky_actions:
        raise ConfigError(f"env.sticky_actions: only for Atari games, and {env.id} is none")
    spaces = _probe(env)
    config = config.model_copy(
        update={
            "env": env,
            "algorithm": AlgorithmSection(**settings.model_dump()),
            "network": _fit_network(config.network, spaces.observation),
            "evaluation": evaluation,
        }
    )
    with torch.random.fork_rng(devices=[]):
        algorithms.build(config, spaces)
    return Plan(config, spaces)


def _probe(settings: EnvSettings) -> Spaces:
    try:
        with closing(Environments(settings, 1)) as envs:
            envs.reset(seed=0)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"env: {settings.id} could not be made and reset: {type(error).__name__}: {error}"
        ) from error
    if settings.life_loss_terminal and not envs.reports_lives:
        raise ConfigError(f'env.life_loss_terminal: {settings.id} gives no info["lives"]')
    return envs.spaces


def _fit_network(network: NetworkSettings, space: ObservationSpace) -> NetworkSettings:
    if network.recurrent:
        raise ConfigError("network.recurrent: this algorithm has no recurrent form; use false")
    is_image = space.kind == "image"
    if is_image and (network.convolutions or min(space.stored.shape[:2]) >= NATURE_MIN_SIDE):
        network = network.with_defaults(torso="nature")
    if network.torso == "mlp":
        if network.convolutions:
            raise ConfigError("network.convolutions: the mlp torso has none")
        return network
    if not is_image:
        raise ConfigError(f"network.torso: nature needs images, not {space.kind} observations")
    return network.with_defaults(convolutions=NATURE_CONVOLUTIONS, hidden=(512,))
