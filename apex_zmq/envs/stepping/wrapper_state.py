"""Finds a wrapper whose results depend on earlier episodes, as those of a normalizer do.

No checkpoint holds such state. So evaluation and a loaded policy would see other observations than
training saw, and a score would depend on which episodes came before it.
"""

import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from apex_zmq.envs.building import sources
from apex_zmq.envs.stepping.steppers import FAULTS, Stepper
from apex_zmq.envs.stepping.vector import FirstOfBatch, to_numpy
from apex_zmq.nests import leaves_with_paths
from apex_zmq.seeds import keeping_global_generators, seed_global_generators
from apex_zmq.spaces.spaces import random_actions

OBSERVATIONS, REWARDS = "observations", "rewards"
_LEAST_STEPS, _MOST_STEPS, _SECONDS = 10, 200, 0.1
# These are also recognized by class, since comparing two plays fails on a random environment.
_NORMALIZERS: dict[Any, str] = {
    gym.wrappers.NormalizeObservation: OBSERVATIONS,
    gym.wrappers.vector.NormalizeObservation: OBSERVATIONS,
    gym.wrappers.NormalizeReward: REWARDS,
    gym.wrappers.vector.NormalizeReward: REWARDS,
}
_HARMLESS_MODULES = (
    "apex_zmq.",
    "gymnasium.wrappers.common",
    "pettingzoo.utils.conversions",
    "pettingzoo.utils.wrappers.",
)

Results = list[dict[str, list[int]]]  # for each layer, hashes of its observations and its rewards
Build = Callable[[], tuple[Any, Stepper]]  # gives an environment, and a stepper that steps it


class Stateful(NamedTuple):
    wrapper: str
    changes: str  # OBSERVATIONS or REWARDS

    def __str__(self) -> str:
        if self.changes == OBSERVATIONS:
            harm = "evaluation and a loaded policy would see other observations than training"
            remedy = "algorithm.normalize_observations"
        else:
            harm = "scores would depend on the episodes before them"
            remedy = (
                "algorithm.normalize_returns for a policy gradient, or else "
                "algorithm.reward_scale (adaptive_sac needs neither); to keep it for training, "
                "leave it out of evaluation.env.wrappers"
            )
        return (
            f"{self.wrapper} keeps state between episodes, which no checkpoint holds, so {harm}. "
            f"To normalize, remove it and set {remedy}"
        )


def may_keep_state(env: Any) -> bool:
    modules = (type(layer).__module__ for layer in layers_of(env)[1:])
    return not all(module.startswith(_HARMLESS_MODULES) for module in modules)


def find_stateful(build: Build) -> list[Stateful]:
    """Plays the same steps twice, and returns wrappers whose output differs on the same input."""
    # An environment that fails here is left for the run itself to report.
    with keeping_global_generators(), suppress(*FAULTS):
        env, stepper = build()
        with closing(env):
            if not may_keep_state(env):
                return []
            layers = layers_of(env)
            known = [
                Stateful(type(layer).__name__, changes)
                for layer in layers
                for kind, changes in _NORMALIZERS.items()
                if isinstance(layer, kind) and layer.update_running_mean
            ]
            if any(each.changes == OBSERVATIONS for each in known):
                return known
            first, steps = _play(layers, stepper)
            second, _ = _play(layers, stepper, steps)
        if not (suspects := _differing(first, second)):
            return known
        env, stepper = build()  # a new one repeats the first play, unless the cause is noise
        with closing(env):
            anew, _ = _play(layers_of(env), stepper, steps)
        return known + [
            Stateful(type(layers[index]).__name__, changes)
            for index, changes in suspects
            if anew[index][changes] == first[index][changes]
        ]
    return []


def layers_of(env: Any) -> list[Any]:
    """Returns the environment and each wrapper around it, from the inside out."""
    layers = [env.simulator.env if isinstance(env, FirstOfBatch) else env]
    while True:
        own = vars(layers[0])
        inner = own.get("env", own.get("aec_env"))
        if not (isinstance(layers[0], gym.Wrapper | VectorWrapper) or sources.is_game(inner)):
            return layers
        layers.insert(0, inner)


def _differing(first: Results, second: Results) -> list[tuple[int, str]]:
    """Finds the innermost wrapper whose observations differ between two plays; likewise rewards.

    Each is returned as its index, counted from the environment outwards, and what it changes.
    """
    found: dict[str, int] = {}
    for index, (one, other) in enumerate(zip(first, second, strict=True)):
        found = {key: index for key in one if one[key] != other[key]} | found
        if OBSERVATIONS in found or (found and not index):  # all further out follows from that
            break
    return [(index, changes) for changes, index in found.items() if index]


def _play(layers: list[Any], stepper: Stepper, steps: int | None = None) -> tuple[Results, int]:
    """Plays at random. Returns hashes of each wrapper's output, and the number of steps played."""
    seed_global_generators(0)
    for layer in layers:
        _seed_generators(layer)
    stepper.start({0: 0})
    step, rng = stepper.task.no_rows(), np.random.default_rng(0)
    played, deadline = 0, time.monotonic() + _SECONDS
    with ExitStack() as stack:
        results = [stack.enter_context(_recording(layer)) for layer in layers]
        while played < (steps or (_MOST_STEPS if time.monotonic() < deadline else _LEAST_STEPS)):
            step = stepper.step(
                step.envs, random_actions(stepper.task.spaces, step.observation, rng)
            )
            played += 1
    return results, played


@contextmanager
def _recording(layer: Any) -> Iterator[dict[str, list[int]]]:
    step, hashes = layer.step, {OBSERVATIONS: list[int](), REWARDS: list[int]()}

    def record(action: Any) -> Any:
        result = step(action)
        # A game that is played in turns returns nothing, and shows the next agent's results.
        shown = layer.last() if result is None and layer.agents else result
        for own, value in zip(hashes.values(), shown or (), strict=False):
            own.append(_hash(value))
        return result

    layer.step = record
    try:
        yield hashes
    finally:
        del layer.step


def _seed_generators(layer: Any) -> None:
    """Seeds a wrapper's own random generators, so that their noise is not mistaken for state."""
    torch = sys.modules.get("torch")
    for value in vars(layer).values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(0).state
        elif isinstance(value, np.random.RandomState | random.Random | gym.Space):
            value.seed(0)
        elif torch and isinstance(value, torch.Generator):
            value.manual_seed(0)


def _hash(nest: Any) -> int:
    return hash(tuple((path, _contents(leaf)) for path, leaf in leaves_with_paths(nest)))


def _contents(leaf: Any) -> str | bytes:
    array = np.asarray(to_numpy(leaf))
    return repr(leaf) if array.dtype == np.object_ else array.tobytes()
