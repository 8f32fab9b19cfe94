"""Check a config against its environment and algorithm, and fill in the defaults they decide."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Algorithm
from apex_zmq.config.load import dump_config, shipped_names
from apex_zmq.config.schema import AlgorithmSection, Config, NetworkSettings
from apex_zmq.config.validate import nearest, parse_config
from apex_zmq.envs import atari
from apex_zmq.envs.make import find_spec
from apex_zmq.envs.observations import ObservationSpace, images_of
from apex_zmq.envs.pool import Environments
from apex_zmq.envs.probe import Measurements, probe
from apex_zmq.envs.spaces import Spaces
from apex_zmq.envs.variants import expect_variants_to_fit
from apex_zmq.errors import ConfigError
from apex_zmq.experience.flows import FLOWS
from apex_zmq.networks.convolutions import NATURE_CONVOLUTIONS, least_side, padding_for
from apex_zmq.system.resources import expect_memory

log = logging.getLogger(__name__)

_MOST_COMBINATIONS = 256
_ACTION_KINDS = {"Mixed": "of both discrete and continuous parts"}


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config  # with every key set
    spaces: Spaces
    measured: Measurements = field(default_factory=Measurements)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.config, self.spaces))

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "ResolvedConfig":
        """Reads the result of `as_data`, and builds no environment."""
        spaces, measured = Spaces.model_validate(data["spaces"]), data.get("measured", {})
        return cls(parse_config(data["config"]), spaces, Measurements.model_validate(measured))

    def as_data(self) -> dict[str, Any]:
        return {name: part.model_dump(mode="json") for name, part in vars(self).items()}

    def environments(
        self,
        count: int,
        *,
        render: bool = False,
        synchronous: bool = False,
        kwargs: Mapping[str, Any] | None = None,
    ) -> Environments:
        arguments = (self.config, self.spaces, count, self.measured)
        return Environments(*arguments, render=render, synchronous=synchronous, kwargs=kwargs)

    @property
    def unused_keys(self) -> list[str]:
        return [*_unused_keys(self.config)]

    def config_text(self) -> bytes:
        """Returns YAML that resolves to this config again."""
        return dump_config(self.config, self.unused_keys)


def resolve(config: Config) -> ResolvedConfig:
    """Builds one environment and one network, so that no later step fails for the config."""
    name = config.algorithm.name
    algorithm = algorithms.find(name)
    _refuse_foreign(config)
    settings = algorithm.read_settings(config)
    if config.network.recurrent and not algorithm.can_recur:
        raise ConfigError(f"network.recurrent: {name} has no recurrent form; use false")
    if config.checkpoint.replay and not FLOWS[algorithm.flow].replays:
        raise ConfigError(f"checkpoint.replay: {name} keeps no experience to save; use false")
    if (keys := sorted(config.self_play.model_fields_set)) and "enabled" not in keys:
        raise ConfigError(f"self_play.{keys[0]}: has no effect unless self_play.enabled is true")
    if not config.evaluation.episodes and config.stop.target_key:
        _without_evaluation(config)
    given, config = config, algorithm.apply_defaults(config)
    _refuse_unused(given, _unused_keys(config))
    env, evaluation = config.env, config.evaluation
    if atari.is_atari(find_spec(env.id)):
        env = env.with_defaults(frame_stack=4)
        settings = settings.for_atari()
        evaluation = evaluation.with_defaults(episodes=5, every_steps=20_000)
    elif env.sticky_actions:
        raise ConfigError(f"env.sticky_actions: only for Atari games, and {env.id} is none")
    if (metric := evaluation.metric.partition(".")[2]) and metric not in env.info_metrics:
        env = env.model_copy(update={"info_metrics": (*env.info_metrics, metric)})
    env, spaces, measured = probe(config.model_copy(update={"env": env}))
    spaces = _fit_actions(config, spaces, algorithm.action_kinds)
    config = _fit_envs(config, measured.fixed_envs)
    network = _fit_network(config, spaces.observation)
    if network.motion_gain and (env.frame_stack < 2 or network.torso not in ("nature", "resnet")):
        raise ConfigError(
            "network.motion_gain: needs the nature or resnet torso, and env.frame_stack above 1"
        )
    config = config.model_copy(
        update={
            "env": env,
            "algorithm": AlgorithmSection(**settings.model_dump()),
            "network": network,
            "evaluation": evaluation,
        }
    )
    expect_variants_to_fit(config, spaces)
    _refuse_huge_layers(config, spaces)
    with torch.random.fork_rng(devices=[]):
        _refuse_early_stop(algorithms.build(config, spaces))
    return ResolvedConfig(config, spaces, measured)


def _fit_actions(config: Config, spaces: Spaces, kinds: tuple[str, ...]) -> Spaces:
    """An algorithm that makes one discrete choice can choose among a few combinations of parts."""
    if (kind := spaces.action.kind) in kinds:
        return spaces
    described = _ACTION_KINDS.get(kind, kind)
    if kind == "MultiDiscrete" and "Discrete" in kinds:
        if math.prod(spaces.action.mask_counts) <= _MOST_COMBINATIONS:
            return spaces.as_product()
        described += f" with over {_MOST_COMBINATIONS} combinations"
    able = [name for name, other in algorithms.ALGORITHMS.items() if kind in other.action_kinds]
    raise ConfigError(
        f"env.id: {config.env.id} has the action space {described}, which {config.algorithm.name} "
        f"cannot act in; use {' or '.join(able)}"
    )


def _fit_envs(config: Config, fixed: int) -> Config:
    if (
        fixed
        and (config := config.with_section_defaults(actors={"envs": fixed})).actors.envs > fixed
    ):
        raise ConfigError(
            f"actors.envs: {config.env.id} always has {fixed} environments; use that, or let it "
            "take the argument num_envs, and leave that out of env.kwargs"
        )
    return config


def _unused_keys(config: Config) -> dict[str, str]:
    """Returns each key that this run ignores, with what it is that has no use for it."""
    algorithm = algorithms.find(config.algorithm.name)
    unused = dict.fromkeys(algorithm.unused_keys, config.algorithm.name)
    if not config.network.recurrent:
        unused |= dict.fromkeys(algorithm.recurrent_keys, "a network that is not recurrent")
    return unused


def _without_evaluation(config: Config) -> None:
    key = config.stop.target_key
    if config.stop.needs_evaluation:
        raise ConfigError(
            f"stop.{key}: with evaluation.episodes 0 it is never reached, and nothing else "
            "would end the run; set it to null, or give another limit"
        )
    log.info("with evaluation.episodes 0, stop.%s is never reached", key)


def _refuse_foreign(config: Config) -> None:
    keys = {name: kind.settings_class.model_fields for name, kind in algorithms.ALGORITHMS.items()}
    chosen = config.algorithm.name
    keys[chosen] = algorithms.find(chosen).settings_class.model_fields
    faults = [
        f"algorithm.{key}: {chosen} does not use it, only {', '.join(owners)}; "
        f"its own nearest key is {nearest(key, [*keys[chosen]])}"
        for key in config.algorithm.model_dump()
        if key not in keys[chosen] and (owners := [name for name in keys if key in keys[name]])
    ]
    if faults:
        own = [name for name in shipped_names() if name.startswith(f"{chosen}/")]
        advice = [f"configs made for {chosen}: {', '.join(own)}"] if own else []
        raise ConfigError("\n".join(faults + advice))


def _refuse_unused(config: Config, unused: dict[str, str]) -> None:
    for key, user in unused.items():
        heading, name = key.split(".")
        section = getattr(config, heading)
        if name in section.model_fields_set and getattr(section, name) is not None:
            raise ConfigError(f"{key}: {user} does not use it; remove it from the config")


def _refuse_early_stop(algorithm: Algorithm[Any]) -> None:
    """Refuses a limit on the steps that would end the run before its first update."""
    config, window, flow = algorithm.config, algorithm.window, FLOWS[algorithm.flow]
    actors, limit = config.actors, config.stop.env_steps
    rows = window.rows_for(-(-actors.chunk_length // window.stride)) - window.before
    unrolls = actors.envs if flow.sends_gradients else config.learner.batch_size
    needs = [
        (config.warmup_steps + 1, "the warm-up", "replay.warmup_steps")
        if flow.replays
        else (unrolls * window.trained + 1, "one batch", "its unrolls or their length"),
        (actors.envs * (rows - 1), "an actor's first chunk", "actors.envs or actors.chunk_length"),
    ]
    for steps, what, keys in needs:
        if limit is not None and limit < steps:
            raise ConfigError(
                f"stop.env_steps ({limit}) is below the {steps} steps that {what} needs, so the "
                f"run would end before its first update; raise it, or lower {keys}"
            )


def _refuse_huge_layers(config: Config, spaces: Spaces) -> None:
    """Refuses layers that would not fit before they are built, which could itself exhaust the
    memory.
    """
    network, stack = config.network, config.env.frame_stack
    inputs = math.prod(spaces.observation.stored.shape) * stack if network.torso == "mlp" else stack
    memory = [4 * network.lstm_size, network.lstm_size] if network.recurrent else []
    widths = [inputs, *network.hidden, *memory, *network.head_hidden, 1]
    weights = sum(a * b for a, b in itertools.pairwise(widths))
    expect_memory(16 * weights, "network: its weights and their optimizer", "make it smaller")


def _fit_network(config: Config, space: ObservationSpace) -> NetworkSettings:
    network = config.network
    sides = [min(image.leaf.stored.shape[:2]) for image in images_of(space)]
    if sides and (network.convolutions or max(sides) >= least_side(NATURE_CONVOLUTIONS)):
        network = network.with_defaults(torso="nature")
    torso, is_own = network.torso, ":" in network.torso
    for key in ("convolutions", "padding"):
        if getattr(network, key) and torso != "nature":
            raise ConfigError(f"network.{key}: only for the nature torso, and this is {torso}")
    for key in ("subtract_background", "cosines"):
        if getattr(network, key) and torso not in ("nature", "resnet"):
            raise ConfigError(f"network.{key}: only for nature or resnet, and the torso is {torso}")
    if network.torso_kwargs and not is_own:
        raise ConfigError(f"network.torso_kwargs: only for a torso of your own, not for {torso}")
    if is_own or torso == "mlp":
        return network.with_defaults(hidden=()) if is_own else network
    if not sides:
        raise ConfigError(f"network.torso: {torso} needs images, not {space.kind} observations")
    if torso == "resnet":
        return network.with_defaults(hidden=(256,))
    if config.version > 1 and not network.convolutions:
        shapes = (image.leaf.stored.shape[:2] for image in images_of(space))
        skips = any(padding_for(side, NATURE_CONVOLUTIONS) for shape in shapes for side in shape)
        network = network.with_defaults(padding=skips)
    network = network.with_defaults(convolutions=NATURE_CONVOLUTIONS, hidden=(512,))
    if max(sides) < (least := least_side(network.convolutions)):
        raise ConfigError(
            f"network.convolutions: the images are too small for these layers, which need {least}"
            f"x{least}"
        )
    return network
