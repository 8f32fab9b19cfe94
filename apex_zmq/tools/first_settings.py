"""Chooses a new config's settings for `init`, from an environment's spaces and random play."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from apex_zmq import algorithms
from apex_zmq.algorithms.adaptive_sac import AdaptiveSac
from apex_zmq.config.flat import flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.data.loading import read_episodes
from apex_zmq.envs.goals import goal_parts
from apex_zmq.envs.stepping.survey import random_play
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.networks.convolutions import NATURE_CONVOLUTIONS, least_side
from apex_zmq.resolve import MOST_COMBINATIONS, ResolvedConfig
from apex_zmq.self_play.commands import needs_self_play
from apex_zmq.spaces.observations import Part, images_of, parts_of
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system.resources import memory_bytes
from apex_zmq.tools.goal_settings import GOAL_LAYERS, for_goals

Keys = dict[str, Any]

# By the kind of action: the algorithms in the order of preference, and why.
_ALGORITHMS = {
    "Discrete": (("apex",), "discrete actions, on few steps"),
    "MultiDiscrete": (("appo",), "actions of several parts"),
    "Mixed": (("appo",), "actions with discrete and continuous parts"),
    "Box": (("adaptive_sac", "sac", "dpg", "appo"), "continuous actions"),
}
_OFFLINE_ALGORITHMS = {"Discrete": ("cql",), "Box": ("sac_bc", "bc")}
OFFLINE_UPDATES = 50_000
_USUAL_REWARDS = (0.02, 20.0)  # that the settings below learn from as they are
_MOST_Q_REWARD = 4.0  # a squared loss is slow to take a Q-network to values in the hundreds
_CHEAP_STEP_SECONDS, _MOST_REUSE = 0.001, 8
_LEAST_REUSE, _MOST_CONTROL_REUSE = 8, 128
_ROW_BYTES = 100  # that the replay holds beside a compressed frame

_Q_LEARNING: Keys = {
    "algorithm": {
        "learning_rate": 1e-3,
        "n_step": 5,
        "target_every_updates": 50,
        "repeat_random_actions": True,
    },
    "replay": {"samples_per_step": 8, "recent_steps": 60_000},
}
_SAC_AND_DPG: Keys = {
    "algorithm": {
        "learning_rate": [[200_000, 3e-3], [1_500_000, 5e-4]],
        "n_step": 5,
        "target_every_updates": 4,
        "target_update_rate": 0.3,
        "critic_layer_norm": True,
        "initial_temperature": 0.1,
        "average_policy_updates": 300,
    },
    "replay": {"samples_per_step": 8, "alpha": 0},
}


class _Size(NamedTuple):
    """A size of adaptive SAC, and about how many samples a second its learner then trains on."""

    width: int
    batch_size: int
    recent_steps: int
    samples_per_second: float


_ON_A_CORE, _ON_A_GPU = _Size(128, 128, 60_000, 35e3), _Size(512, 2048, 500_000, 1.5e6)


def choose_algorithm(given: Config, spaces: Spaces, *, is_offline: bool = False) -> tuple[str, str]:
    """Returns the name of the algorithm to use, and the reason to show the user.

    Unless the user named one, it is the first for these actions that takes every option they set.
    """
    if "name" in given.algorithm.model_fields_set:
        return given.algorithm.name, "what you asked for"
    names, reason = _ALGORITHMS[spaces.action.kind]
    if is_offline:
        names = _OFFLINE_ALGORITHMS.get(spaces.action.kind, ("bc",))
        reason = f"{reason.partition(',')[0]}, offline"
    elif spaces.action.kind == "Discrete" and _has_pictures_and_a_gpu(given, spaces):
        names, reason = ("btr", *names), "discrete actions from pictures, on a GPU"
    elif spaces.action.kind == "Box" and images_of(spaces.observation):
        names = names[1:]  # adaptive SAC's settings are for vectors
    elif (
        goal_parts(spaces.observation) and math.prod(spaces.action.mask_counts) <= MOST_COMBINATIONS
    ):
        names = ("apex", *names) if spaces.action.kind == "MultiDiscrete" else names
    if given.network.critic_only:
        names = (*names, "bc" if is_offline else "appo")
    asked = given.algorithm.model_fields_set
    for name in names:
        kind = algorithms.find(name)
        unused = {key.removeprefix("algorithm.") for key in kind.unused_keys}
        has_keys = asked <= kind.settings_class.model_fields.keys() - unused
        has_critic = kind.has_critic or not given.network.critic_only
        if has_keys and has_critic and (kind.can_recur or not given.network.recurrent):
            return name, reason
    return names[0], reason


def choose_settings(plain: ResolvedConfig) -> Keys:
    """Returns the dotted keys that `init` writes. `plain` is the config with only defaults."""
    kind, space = algorithms.find(plain.config.algorithm.name), plain.spaces.observation
    chosen: Keys = {"algorithm.normalize_returns": True}
    if issubclass(kind, AdaptiveSac) and ":" not in plain.config.algorithm.name:
        chosen |= _for_control(plain)
    elif not images_of(space):
        chosen["algorithm.normalize_observations"] = any(map(_is_vector, parts_of(space)))
        if kind.is_off_policy() and not kind.is_offline():
            base = _SAC_AND_DPG if plain.spaces.action.floats else _Q_LEARNING
            chosen |= _for_slow_steps(plain, flatten(base)) | _for_replay(plain)
    elif plain.config.algorithm.name == "btr":
        chosen |= _for_pictures(plain)
    if plain.config.algorithm.name == "appo":  # a slow target damps the swings from policy lag
        chosen["algorithm.target_every_updates"] = 8
    if "algorithm.reward_scale" not in plain.unused_keys and not _clips_rewards(plain.config):
        rewards = _random_rewards(plain)
        chosen["algorithm.reward_scale"] = _reward_scale(rewards, kind)
        # Correlated noise finds a distant reward, but where rewards are near it slows learning.
        chosen["algorithm.pink_noise"] = not (rewards > 0).any()
    if goal_parts(space) and not (images_of(space) or plain.config.network.is_own):
        chosen["network.hidden"] = GOAL_LAYERS
    if goal_parts(space):
        chosen |= for_goals(plain)
    if needs_self_play(plain):
        chosen["self_play.enabled"] = True
    known = {f"algorithm.{key}" for key in kind.settings_class.model_fields}
    return {
        key: value
        for key, value in chosen.items()
        if (key in known or not key.startswith("algorithm.")) and key not in plain.unused_keys
    }


def _has_pictures_and_a_gpu(given: Config, spaces: Spaces) -> bool:
    sides = [min(image.leaf.stored.shape[:2]) for image in images_of(spaces.observation)]
    is_large = max(sides, default=0) >= least_side(NATURE_CONVOLUTIONS)
    may_choose = given.learner.device != "cpu" and not given.network.model_fields_set
    return is_large and may_choose and Hardware.here().has_gpu


def _for_pictures(plain: ResolvedConfig) -> Keys:
    """Returns the settings of the config `btr/atari`, scaled to this machine and run length."""
    recipe = load_config("btr/atari").model_dump(mode="json", exclude_unset=True)
    chosen = flatten({key: recipe[key] for key in ("algorithm", "network", "replay", "learner")})
    del chosen["algorithm.name"]
    if not _clips_rewards(plain.config):  # then the expected return is what is asked for
        del chosen["algorithm.huber_loss"], chosen["replay.beta"]
    affordable = int(memory_bytes() / 4 / (plain.measured.frame_bytes + _ROW_BYTES))
    capacity = chosen["replay.capacity"] = min(chosen["replay.capacity"], affordable)
    steps = plain.config.stop.env_steps or 2**62
    chosen["replay.warmup_steps"] = min(chosen["replay.warmup_steps"], capacity // 5, steps // 10)
    chosen["algorithm.epsilon_decay_steps"] = min(
        recipe["algorithm"]["epsilon_decay_steps"], steps // 5
    )
    return chosen


def _random_rewards(plain: ResolvedConfig) -> np.ndarray:
    """Returns some rewards: those of any datasets, which show the rare ones, or of random play."""
    if plain.config.data.datasets:
        return np.concatenate([rows["reward"] for rows in read_episodes(*plain)])
    if plain.config.has_clients:  # which may be a real device
        return np.ones(1)
    with closing(plain.environments(1, synchronous=True)) as envs:
        return random_play(envs).reward


def _for_control(plain: ResolvedConfig) -> Keys:
    """Sizes adaptive SAC to the machine, with the reuse of steps that keeps its learner busy."""
    hardware, measured = Hardware.here(), plain.measured
    size = _ON_A_GPU if hardware.has_gpu and plain.config.learner.device != "cpu" else _ON_A_CORE
    cores = 1 if measured.is_slow else hardware.actor_cores  # slow steps are dear on any machine
    wanted = size.samples_per_second * measured.step_seconds / cores
    reuse = 2 ** round(math.log2(min(max(wanted, _LEAST_REUSE), _MOST_CONTROL_REUSE)))
    batch_size = max(size.batch_size, 2 * reuse)
    rates = {6_000: 2e-3, 60_000: 6e-4}  # by update; a step turns a wider layer's weights further
    if plain.is_offline:  # its steps are the samples themselves, and none is ever new
        batch_size, reuse, rates = size.batch_size, 1, {0: 1e-3, 15_000: 2e-4}
    widening = math.sqrt(size.width / _ON_A_CORE.width)
    chosen = _for_replay(plain) | {
        "algorithm.learning_rate": [
            [updates * batch_size // reuse, rate / widening] for updates, rate in rates.items()
        ],
        "network.hidden": [size.width] * 2,
        "replay.samples_per_step": reuse,
        "replay.recent_steps": size.recent_steps,
        "learner.batch_size": batch_size,
    }
    if measured.time_limit and not plain.is_offline:  # no reward lies further ahead
        chosen["algorithm.gamma"] = round(1 - 1 / min(max(measured.time_limit, 10), 1_000), 4)
    if images_of(plain.spaces.observation) or plain.config.network.is_own:
        chosen["algorithm.normalize_observations"] = not images_of(plain.spaces.observation)
        del chosen["network.hidden"]
    return chosen


def _for_slow_steps(plain: ResolvedConfig, base: Keys) -> Keys:
    """Returns `base`, with more reuse for the steps of a slow simulator."""
    slowness = min(max(plain.measured.step_seconds / _CHEAP_STEP_SECONDS, 1), _MOST_REUSE)
    reuse = 2 ** int(math.log2(slowness))
    chosen = {  # a schedule lasts for as many updates
        key: [[steps // reuse, x] for steps, x in value] if isinstance(value, list) else value
        for key, value in base.items()
    }
    chosen["replay.samples_per_step"] *= reuse
    return chosen


def _for_replay(plain: ResolvedConfig) -> Keys:
    """Sizes the replay to hold a short run."""
    is_small = plain.spaces.observation.stored.bytes <= 1_000
    return {
        "replay.capacity": 1_000_000 if is_small else plain.config.replay.capacity,
        "replay.warmup_steps": min(2_000, plain.config.warmup_steps),
    }


def _is_vector(part: Part) -> bool:
    return part.leaf.kind == "vector" and part.name != "action_mask"


def _clips_rewards(config: Config) -> bool:
    return bool(config.algorithm.model_dump()["clip_rewards"])


def _reward_scale(rewards: np.ndarray, kind: type[algorithms.Algorithm[Any]]) -> float:
    """Returns 1, or for rewards of an unusual size the power of ten that brings them near 1."""
    size = math.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1
    most = _MOST_Q_REWARD if issubclass(kind, algorithms.QLearning) else _USUAL_REWARDS[1]
    if _USUAL_REWARDS[0] <= size <= most:
        return 1
    return float(f"1e{-round(math.log10(size))}")
