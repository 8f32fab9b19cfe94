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
from apex_zmq.config.schema import AlgorithmSection, Config
from apex_zmq.config.validate import nearest, parse_config
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.make import find_spec
from apex_zmq.envs.building.variants import expect_variants_to_fit
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.probe import Measurements, probe
from apex_zmq.errors import ConfigError
from apex_zmq.flows import FLOWS
from apex_zmq.networks.torso_options import fit_torso
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system.resources import expect_memory

log = logging.getLogger(__name__)

_MOST_COMBINATIONS = 256
_OFF = [("checkpoint.replay", False)]  # asks for nothing, so any algorithm takes it
_ACTION_KINDS = {"Mixed": "of both discrete and continuous parts"}


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config  # with every key set
    spaces: Spaces
    measured: Measurements = field(default_factory=Measurements)
    open_keys: tuple[str, ...] = ()  # that are yet to be fitted to the machine
    chosen: dict[str, Any] = field(default_factory=dict)  # the keys that were fitted, with values

    def __iter__(self) -> Iterator[Any]:
        return iter((self.config, self.spaces))

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "ResolvedConfig":
        """Restores a resolved config from `as_data`, without building an environment."""
        spaces, measured = Spaces.model_validate(data["spaces"]), data.get("measured", {})
        config, open_keys = parse_config(data["config"]), tuple(data.get("open_keys", ()))
        return cls(config, spaces, Measurements.model_validate(measured), open_keys)

    def as_data(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("config", "spaces", "measured")}
        data = {name: part.model_dump(mode="json") for name, part in parts.items()}
        return {**data, "open_keys": [*self.open_keys]}

    def algorithm(self) -> Algorithm[Any]:
        """Builds the algorithm, and leaves torch's global random generator as it was."""
        with torch.random.fork_rng(devices=[]):
            return algorithms.build(self.config, self.spaces)

    def environments(self, count: int, **options: Any) -> Environments:
        return Environments(self.config, self.spaces, count, self.measured, **options)

    @property
    def unused_keys(self) -> list[str]:
        return [*_unused_keys(self.config)]

    def config_text(self) -> bytes:
        """Returns the config as YAML, without keys that are unused or yet to be chosen."""
        return dump_config(self.config, [*self.unused_keys, *self.open_keys])


def resolve(config: Config) -> ResolvedConfig:
    """Completes a config. It builds an environment and a network, so that mistakes show now."""
    name = config.algorithm.name
    algorithm = algorithms.find(name)
    _refuse_foreign(config)
    settings = algorithm.read_settings(config)
    if config.network.recurrent and not algorithm.can_recur:
        raise ConfigError(f"network.recurrent: {name} has no recurrent form; use false")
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
    network = fit_torso(config, spaces.observation, env.frame_stack)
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
    resolved = ResolvedConfig(config, spaces, measured, config.open_keys)
    _refuse_early_stop(resolved.algorithm())
    return resolved


def _fit_actions(config: Config, spaces: Spaces, kinds: tuple[str, ...]) -> Spaces:
    """Refuses actions that the algorithm cannot take, or makes a small MultiDiscrete Discrete."""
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
    if not fixed:
        return config
    config = config.with_section_defaults(actors={"envs": fixed})
    if config.actors.envs > fixed:
        raise ConfigError(
            f"actors.envs: {config.env.id} always has {fixed} environments; use that, or let it "
            "take the argument num_envs, and leave that out of env.kwargs"
        )
    return config


def _unused_keys(config: Config) -> dict[str, str]:
    """Returns each key that this run ignores, with the name of what ignores it, for the error."""
    algorithm = algorithms.find(config.algorithm.name)
    unused = dict.fromkeys(algorithm.all_unused_keys(), config.algorithm.name)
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
        is_off = getattr(section, name, None) is None or (key, getattr(section, name)) in _OFF
        if name in section.model_fields_set and not is_off:
            raise ConfigError(f"{key}: {user} does not use it; remove it from the config")


def _refuse_early_stop(algorithm: Algorithm[Any]) -> None:
    """Refuses a limit on the steps that would end the run before its first update."""
    config, window, flow = algorithm.config, algorithm.window, FLOWS[algorithm.flow]
    actors, limit = config.actors, config.stop.env_steps
    rows = window.rows_for(-(-actors.chunk_length // window.stride)) - window.before
    needs = [
        flow.first_update(config, window),
        (actors.envs * (rows - 1), "an actor's first chunk", "actors.envs or actors.chunk_length"),
    ]
    for steps, what, keys in needs:
        if limit is not None and limit < steps:
            raise ConfigError(
                f"stop.env_steps ({limit}) is below the {steps} steps that {what} needs, so the "
                f"run would end before its first update; raise it, or lower {keys}"
            )


def _refuse_huge_layers(config: Config, spaces: Spaces) -> None:
    """Refuses dense layers that would exhaust the memory, before they are built."""
    network, stack = config.network, config.env.frame_stack
    inputs = math.prod(spaces.observation.stored.shape) * stack if network.torso == "mlp" else stack
    memory = [4 * network.lstm_size, network.lstm_size] if network.recurrent else []
    widths = [inputs, *network.hidden, *memory, *network.head_hidden, 1]
    weights = sum(a * b for a, b in itertools.pairwise(widths))
    expect_memory(16 * weights, "network: its weights and their optimizer", "make it smaller")
