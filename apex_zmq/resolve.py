"""Check a config against its environment and algorithm, and fill in the defaults they decide."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Algorithm
from apex_zmq.algorithms.policy_gradient import PolicyGradient
from apex_zmq.config.environment import DATASET, EnvSettings
from apex_zmq.config.load import dump_config, shipped_names
from apex_zmq.config.schema import AlgorithmSection, Config
from apex_zmq.config.validate import nearest, parse_config
from apex_zmq.data.dataset import Dataset
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.make import find_spec, is_built_here
from apex_zmq.envs.building.variants import expect_variants_to_fit
from apex_zmq.envs.goals import GoalTask
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.probe import Measurements, probe
from apex_zmq.envs.stepping.survey import random_play
from apex_zmq.errors import ConfigError
from apex_zmq.flows import FLOWS
from apex_zmq.networks.torso_options import fit_torso
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system.resources import expect_memory

log = logging.getLogger(__name__)

MOST_COMBINATIONS = 256
MOST_CLIENTS, _CLIENT_EPISODES = 256, 5  # by default; a real device's episodes are dear
_BUILT_ONLY = (
    "env.kwargs",
    "env.wrappers",
    "evaluation.env",
    "curriculum.stages",
    "actors.parallel",
)
_SWITCHES = ("checkpoint.replay", "replay.hindsight")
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
    def is_offline(self) -> bool:
        """Returns whether the run learns from datasets alone, with no actor and no replay."""
        return algorithms.find(self.config.algorithm.name).is_offline()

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
    config = _fit_clients(_fit_data(config, algorithm), algorithm)
    if not config.evaluation.episodes and config.stop.target_key:
        _without_evaluation(config)
    given, config = config, algorithm.apply_defaults(config)
    _refuse_unused(given, _unused_keys(config))
    env, evaluation = config.env, config.evaluation
    if atari.is_atari(find_spec(env.id)):
        env = env.with_defaults(frame_stack=atari.FRAME_STACK)
        settings = settings.for_atari()
        evaluation = evaluation.with_defaults(episodes=5, every_steps=20_000)
    elif env.sticky_actions:
        raise ConfigError(f"env.sticky_actions: only for Atari games, and {env.id} is none")
    if (metric := evaluation.metric.partition(".")[2]) and metric not in env.info_metrics:
        env = env.model_copy(update={"info_metrics": (*env.info_metrics, metric)})
    look = Dataset(config.data.datasets[0]).probe if env.id == DATASET else probe
    env, spaces, measured = look(config.model_copy(update={"env": env}))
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
    if config.replay.hindsight:
        expect_goals(resolved)
    return resolved


def expect_goals(resolved: ResolvedConfig) -> None:
    """Raises ConfigError unless hindsight can compute the environment's rewards for any goal."""
    task = GoalTask(resolved.config.env, resolved.spaces)
    if is_built_here(resolved.config.env.id):
        with closing(resolved.environments(1, synchronous=True)) as envs:
            rows = random_play(envs, most_rows=200, keeps_images=True)
        task.watch(rows._asdict())
        task.terminates(rows.observation, rows.reward)


def _fit_data(config: Config, algorithm: type[Algorithm[Any]]) -> Config:
    """Refuses data that the algorithm lacks or cannot use. With no environment, none evaluates."""
    name, has_data = config.algorithm.name, bool(config.data.datasets)
    if algorithm.is_offline() and not has_data:
        raise ConfigError(f"data.datasets: missing; {name} learns from datasets alone")
    if has_data and not (algorithm.is_off_policy() or issubclass(algorithm, PolicyGradient)):
        raise ConfigError(f"data.datasets: {name} can neither replay nor clone them")
    if config.env.id != DATASET:
        return config
    if not algorithm.is_offline():
        raise ConfigError(
            f"env.id: missing; {name} needs an environment, and only "
            f"{', '.join(algorithms.OFFLINE)} learn without one"
        )
    config = config.with_section_defaults(evaluation={"episodes": 0})
    if config.evaluation.episodes:
        raise ConfigError(
            "evaluation.episodes: there is no environment to play; name one as env.id"
        )
    return config


def _fit_clients(config: Config, algorithm: type[Algorithm[Any]]) -> Config:
    """Refuses the keys that only an external environment has, or that it cannot have."""
    own = config.env.observation_space, config.env.action_space
    if not config.has_clients:
        if any(own):
            raise ConfigError("env.observation_space, env.action_space: only for env.id: external")
        return config
    if FLOWS[algorithm.flow].holds_weights:
        raise ConfigError(
            f"algorithm.name: {config.algorithm.name} steps all its environments together, and "
            "clients come when they please; use appo or impala"
        )
    values, plain = config.dotted(), Config(env=EnvSettings(id=config.env.id)).dotted()
    for key in (key for key in _BUILT_ONLY if values[key] != plain[key]):
        raise ConfigError(f"{key}: the clients build their own environments; remove it")
    episodes = 0 if algorithm.is_offline() else _CLIENT_EPISODES
    config = config.with_section_defaults(
        actors={"envs": MOST_CLIENTS}, evaluation={"episodes": episodes}
    )
    if algorithm.is_offline() and config.evaluation.episodes:
        raise ConfigError("evaluation.episodes: an offline run has no actor to take clients")
    return config


def _fit_actions(config: Config, spaces: Spaces, kinds: tuple[str, ...]) -> Spaces:
    """Refuses actions that the algorithm cannot take, or makes a small MultiDiscrete Discrete."""
    if (kind := spaces.action.kind) in kinds:
        return spaces
    described = _ACTION_KINDS.get(kind, kind)
    if kind == "MultiDiscrete" and "Discrete" in kinds:
        if math.prod(spaces.action.mask_counts) <= MOST_COMBINATIONS:
            return spaces.as_product()
        described += f" with over {MOST_COMBINATIONS} combinations"
    peers = (
        algorithms.OFFLINE if config.algorithm.name in algorithms.OFFLINE else algorithms.ALGORITHMS
    )
    able = [name for name, other in peers.items() if kind in other.action_kinds]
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
    keys = {name: kind.settings_class.model_fields for name, kind in algorithms.BUILT_IN.items()}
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
        value = getattr(section, name, None)  # any algorithm takes one that asks for nothing
        is_off = value in (None, ()) or (key in _SWITCHES and not value)
        if name in section.model_fields_set and not is_off:
            raise ConfigError(f"{key}: {user} does not use it; remove it from the config")


def _refuse_early_stop(algorithm: Algorithm[Any]) -> None:
    """Refuses a limit on the steps that would end the run before its first update."""
    config, window, flow = algorithm.config, algorithm.window, FLOWS[algorithm.flow]
    actors, limit = config.actors, config.stop.env_steps
    rows = window.rows_for(-(-actors.chunk_length // window.stride)) - window.before
    envs = 1 if config.has_clients else actors.envs
    needs = [
        flow.first_update(config, window),
        (envs * (rows - 1), "an actor's first chunk", "actors.envs or actors.chunk_length"),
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
