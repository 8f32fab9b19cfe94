"""Chooses a new config's settings for `init`, from an environment's spaces and random play."""

import functools
import math
from contextlib import closing
from typing import Any

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.config.flat import flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.envs.stepping.survey import random_play
from apex_zmq.experience.rows import FIRST, TERMINATED, Step
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.networks.convolutions import NATURE_CONVOLUTIONS, least_side
from apex_zmq.networks.observation_ops import split
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.commands import needs_self_play
from apex_zmq.spaces.observations import ObservationSpace, Part, images_of, parts_of
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system.resources import memory_bytes

Keys = dict[str, Any]

# By the kind of action: the algorithms in the order of preference, and why.
_ALGORITHMS = {
    "Discrete": (("apex",), "discrete actions, on few steps"),
    "MultiDiscrete": (("appo",), "actions of several parts"),
    "Mixed": (("appo",), "actions with discrete and continuous parts"),
    "Box": (("sac", "dpg", "appo"), "continuous actions"),
}
_USUAL_REWARDS = (0.02, 20.0)  # that the settings below learn from as they are
_MOST_Q_REWARD = 4.0  # a squared loss is slow to take a Q-network to values in the hundreds
_LEAST_SPREAD, _MOST_SIZE = 0.05, 50.0  # of the numbers in an observation, likewise
_CHEAP_STEP_SECONDS, _MOST_REUSE = 0.001, 8
_COARSE_CHANGE = 0.12  # 1 minus the correlation of an observed number with its next value
_LEAST_PAIRS = 200  # of rows; among fewer, a slow drift would pass for a coarse step
_LONG_EPISODE_STEPS = 50
_ROW_BYTES = 100  # that the replay holds beside a compressed frame

_Q_LEARNING: Keys = {
    "algorithm": {
        "learning_rate": 1e-3,
        "n_step": 5,
        "target_every_updates": 50,
        "repeat_random_actions": True,
    },
    "replay": {"samples_per_step": 8},
}
_CONTINUOUS: Keys = {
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
# Where one step changes much, an old policy's later actions bias an n-step return the most.
_COARSE: Keys = {"algorithm.n_step": 3, "replay.recent_steps": 50_000}
_FIRST_BOOTSTRAP_WEIGHT, _SHORT_HORIZON_STEPS = 0.88, 800_000


def choose_algorithm(given: Config, spaces: Spaces) -> tuple[str, str]:
    """Returns the name of the algorithm to use, and the reason to show the user.

    Unless the user named one, it is the first for these actions that takes every option they set.
    """
    if "name" in given.algorithm.model_fields_set:
        return given.algorithm.name, "what you asked for"
    names, reason = _ALGORITHMS[spaces.action.kind]
    if spaces.action.kind == "Discrete" and _has_pictures_and_a_gpu(given, spaces):
        names, reason = ("btr", *names), "discrete actions from pictures, on a GPU"
    for name in names:
        kind = algorithms.find(name)
        has_keys = given.algorithm.model_fields_set <= kind.settings_class.model_fields.keys()
        if has_keys and (kind.can_recur or not given.network.recurrent):
            return name, reason
    return names[0], reason


def choose_settings(plain: ResolvedConfig) -> Keys:
    """Returns the dotted keys that `init` writes. `plain` is the config with only defaults."""
    kind, space = algorithms.find(plain.config.algorithm.name), plain.spaces.observation
    survey = functools.cache(lambda: _survey(plain))  # a simulator may be slow to build
    chosen: Keys = {"algorithm.normalize_returns": True}
    if not images_of(space):
        has_vector = any(map(_is_vector, parts_of(space)))
        is_continuous = bool(plain.spaces.action.floats)
        is_sparse = has_vector and is_continuous and _is_sparse(_numbers(survey(), space))
        chosen["algorithm.normalize_observations"] = has_vector and not is_sparse
        if kind.is_off_policy():
            base = _for_control(survey(), plain) if is_continuous else flatten(_Q_LEARNING)
            chosen |= _for_replay(plain, base)
    elif plain.config.algorithm.name == "btr":
        chosen |= _for_pictures(plain)
    if plain.config.algorithm.name == "appo":  # a slow target damps the swings from policy lag
        chosen["algorithm.target_every_updates"] = 8
    if "reward_scale" in kind.settings_class.model_fields and not _clips_rewards(plain.config):
        chosen["algorithm.reward_scale"] = _reward_scale(survey().reward, kind)
        # Correlated noise finds a distant reward, but where rewards are near it slows learning.
        chosen["algorithm.pink_noise"] = not (survey().reward > 0).any()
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


def _survey(plain: ResolvedConfig) -> Step:
    with closing(plain.environments(1, synchronous=True)) as envs:
        return random_play(envs)


def _for_control(played: Step, plain: ResolvedConfig) -> Keys:
    chosen = flatten(_CONTINUOUS)
    if _is_coarse(_numbers(played, plain.spaces.observation), played.flags):
        chosen |= _COARSE
        if _falls_rarely(played):  # a long horizon would teach standing still before moving
            steps = min(_SHORT_HORIZON_STEPS, 0.8 * (plain.config.stop.env_steps or math.inf))
            end = max(int(steps), _MOST_REUSE)
            chosen["algorithm.bootstrap_weight"] = [[0, _FIRST_BOOTSTRAP_WEIGHT], [end, 1]]
    return chosen


def _falls_rarely(played: Step) -> bool:
    """Returns whether rewards are dense, and episodes terminate rarely and with no final bonus."""
    last = played.reward[(played.flags & TERMINATED) != 0]
    others = played.reward[(played.flags & (FIRST | TERMINATED)) == 0]
    return bool(
        0 < len(last) < len(others) / _LONG_EPISODE_STEPS
        and (others > 0).mean() > 0.1
        and last.mean() <= others.mean() + others.std()
    )


def _for_replay(plain: ResolvedConfig, base: Keys) -> Keys:
    """Sizes the replay to hold a short run, and reuses the steps of a slow simulator more."""
    slowness = min(max(plain.measured.step_seconds / _CHEAP_STEP_SECONDS, 1), _MOST_REUSE)
    reuse = 2 ** int(math.log2(slowness))
    chosen = {  # a schedule lasts for as many updates
        key: [[steps // reuse, x] for steps, x in value] if isinstance(value, list) else value
        for key, value in base.items()
    }
    chosen["replay.samples_per_step"] *= reuse
    row_bytes = plain.spaces.observation.stored.bytes
    chosen["replay.capacity"] = 1_000_000 if row_bytes <= 1_000 else plain.config.replay.capacity
    chosen["replay.warmup_steps"] = min(2_000, plain.config.warmup_steps)
    return chosen


def _numbers(played: Step, space: ObservationSpace) -> np.ndarray:
    """Returns the observations' vector parts side by side, as [time steps, N]."""
    parts = zip(parts_of(space), split(torch.from_numpy(played.observation), space), strict=True)
    vectors = [x.double().numpy() for part, x in parts if _is_vector(part)]
    return np.hstack([np.empty((len(played.flags), 0)), *vectors])


def _is_coarse(numbers: np.ndarray, flags: np.ndarray) -> bool:
    """Returns whether one step changes most observed numbers by a large part of their spread."""
    numbers = numbers[:, ((numbers != 0).mean(0) > 0.5) & (np.ptp(numbers, axis=0) > 0)]
    changes = np.diff(numbers, axis=0)[(flags[1:] & FIRST) == 0]
    if len(changes) < _LEAST_PAIRS or not changes.size:
        return False
    return bool(np.median((changes**2).mean(0) / (2 * numbers.var(0))) > _COARSE_CHANGE)


def _is_sparse(numbers: np.ndarray) -> bool:
    """Returns whether most observed numbers are 0, and the others need no scaling.

    Normalizing would magnify the rare ones, such as contact forces, until they drown the rest.
    """
    in_use = (numbers != 0).mean(0)
    dense, rare = numbers[:, in_use > 0.5], np.abs(numbers[:, in_use <= 0.5])
    return bool(
        in_use.mean() < 0.5
        and np.abs(numbers).max() <= _MOST_SIZE
        and rare.max() >= _LEAST_SPREAD
        and all(dense.std(0) >= _LEAST_SPREAD * np.abs(dense.mean(0)).clip(min=1))
    )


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
