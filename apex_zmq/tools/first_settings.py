"""The settings that `init` chooses. They follow from spaces and measurements, never from a name."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.config.flat import flatten
from apex_zmq.config.schema import Config
from apex_zmq.envs.observations import Part, images_of, parts_of
from apex_zmq.envs.spaces import Spaces
from apex_zmq.envs.survey import random_observations, random_rewards
from apex_zmq.experience.flows import FLOWS
from apex_zmq.networks.observation_ops import split
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.tools.pitfalls import needs_self_play

Keys = dict[str, Any]

# By the kind of action: the algorithms in the order of preference, and why.
_ALGORITHMS = {
    "Discrete": (("apex",), "discrete actions, on few steps"),
    "MultiDiscrete": (("appo",), "actions of several parts"),
    "Mixed": (("appo",), "actions with discrete and continuous parts"),
    "Box": (("sac", "dpg", "appo"), "continuous actions"),
}
_USUAL_REWARDS = (0.02, 20.0)  # that the settings below learn from as they are
_LEAST_SPREAD, _MOST_SIZE = 0.05, 50.0  # of the numbers in an observation, likewise
_CHEAP_STEP_SECONDS = 0.001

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


def choose_algorithm(given: Config, spaces: Spaces) -> tuple[str, str]:
    """Returns the first that suits the actions and the keys that the user has set, and why."""
    if "name" in given.algorithm.model_fields_set:
        return given.algorithm.name, "what you asked for"
    names, reason = _ALGORITHMS[spaces.action.kind]
    for name in names:
        kind = algorithms.find(name)
        has_keys = given.algorithm.model_fields_set <= kind.settings_class.model_fields.keys()
        if has_keys and (kind.can_recur or not given.network.recurrent):
            return name, reason
    return names[0], reason


def choose_settings(plain: ResolvedConfig) -> Keys:
    """Returns dotted keys to put over the defaults, which `plain` has for the chosen algorithm."""
    kind, space = algorithms.find(plain.config.algorithm.name), plain.spaces.observation
    chosen: Keys = {"algorithm.normalize_returns": True}
    if not images_of(space):
        has_vector = any(map(_is_vector, parts_of(space)))
        is_sparse = has_vector and plain.spaces.action.floats and _is_sparse(plain)
        chosen["algorithm.normalize_observations"] = has_vector and not is_sparse
        if FLOWS[kind.flow].replays:
            chosen |= _for_replay(plain, _CONTINUOUS if plain.spaces.action.floats else _Q_LEARNING)
    if plain.config.algorithm.name == "appo":  # a slow target damps the swings from policy lag
        chosen["algorithm.target_every_updates"] = 8
    if "reward_scale" in kind.settings_class.model_fields and not _clips_rewards(plain.config):
        with closing(plain.environments(1, synchronous=True)) as envs:
            rewards = random_rewards(envs)
        chosen["algorithm.reward_scale"] = _reward_scale(rewards)
        # Correlated noise finds a distant reward, but where rewards are near it slows learning.
        chosen["algorithm.pink_noise"] = not (rewards > 0).any()
    if needs_self_play(plain):
        chosen["self_play.enabled"] = True
    known = {f"algorithm.{key}" for key in kind.settings_class.model_fields}
    return {
        key: value
        for key, value in chosen.items()
        if (key in known or not key.startswith("algorithm.")) and key not in plain.unused_keys
    }


def _for_replay(plain: ResolvedConfig, base: Mapping[str, Keys]) -> Keys:
    """The replay holds a whole short run. A slow simulator leaves time to train more on a step."""
    chosen = flatten(base)
    slowness = min(max(plain.measured.step_seconds / _CHEAP_STEP_SECONDS, 1), 8)
    reuse = 2 ** int(math.log2(slowness))
    chosen["replay.samples_per_step"] *= reuse
    if isinstance(rate := chosen["algorithm.learning_rate"], list):  # over as many updates
        chosen["algorithm.learning_rate"] = [[steps // reuse, value] for steps, value in rate]
    row_bytes = plain.spaces.observation.stored.bytes
    chosen["replay.capacity"] = 1_000_000 if row_bytes <= 1_000 else plain.config.replay.capacity
    chosen["replay.warmup_steps"] = min(2_000, plain.config.warmup_steps)
    return chosen


def _is_sparse(plain: ResolvedConfig) -> bool:
    """Returns whether most observed numbers are 0, and the others need no scaling.

    Normalizing would magnify the rare ones, such as contact forces, until they drown the rest.
    """
    with closing(plain.environments(1, synchronous=True)) as envs:
        stored = torch.from_numpy(random_observations(envs))
    space = plain.spaces.observation
    parts = zip(parts_of(space), split(stored, space), strict=True)
    numbers = np.hstack([x.double().numpy() for part, x in parts if _is_vector(part)])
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


def _reward_scale(rewards: np.ndarray) -> float:
    """Returns 1, or for rewards of an unusual size the power of ten that brings them near 1."""
    size = math.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1
    if _USUAL_REWARDS[0] <= size <= _USUAL_REWARDS[1]:
        return 1
    return float(f"1e{-round(math.log10(size))}")
