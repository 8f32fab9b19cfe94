"""Checks all that an environment returns.

A value of the wrong shape or type is a mistake in the environment's code, and raises
`MalformedError`. A value that is not finite may be a passing glitch, and costs only its episode.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from apex_zmq.errors import MalformedError
from apex_zmq.experience.rows import Step, is_step
from apex_zmq.spaces.masks import allows_an_action
from apex_zmq.spaces.observations import Composite
from apex_zmq.spaces.spaces import Spaces

_LARGEST = float(np.finfo(np.float32).max)
_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_NUMBERS = {float, int, bool, np.float32, np.float64, np.int64, np.bool_}


def show(value: Any) -> str:
    """Returns a value as one short line."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."


def expect_result(env_id: str, method: str, result: Any) -> Any:
    """Returns the result of `reset` or `step`, if it has the parts that Gymnasium asks for."""
    names = _RESULTS[method]
    is_sequence = isinstance(result, tuple | list)
    if is_sequence and len(result) == len(names):
        if type(result[-1]) is dict or isinstance(result[-1], Mapping):
            return result
        raise MalformedError(f"{env_id} returned the info {show(result[-1])}; expected a dict")
    count = f"{len(result)} values, " if is_sequence else ""
    raise MalformedError(
        f"{env_id} returned {count}{show(result)} from {method}(); expected the {len(names)} "
        f"values ({', '.join(names)})"
    )


def as_number(value: Any, name: str) -> Any:
    """Returns a number, also for an array of one element. Raises ValueError for anything else."""
    if type(value) in _NUMBERS:
        return value
    try:
        if np.asarray(value).dtype.kind in "biuf":
            return np.asarray(value).item()
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ValueError(f"the {name} {show(value)}; expected one number")


def info_numbers(info: Mapping[str, Any], names: Sequence[str]) -> list[float]:
    """Returns the value of each of `env.info_metrics`, or NaN where it is absent."""
    values = ((name, look_up(info, name)) for name in names)
    return [np.nan if v is None else as_number(v, f"info metric {name} as") for name, v in values]


def look_up(info: Mapping[str, Any], name: str) -> Any:
    """Returns a value from `info`. A dot in the name leads into a dict."""
    value: Any = info
    for key in [name] if name in info else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def find_glitches(spaces: Spaces, step: Step) -> dict[int, str]:
    """Maps each of `step.envs` that has a non-finite value or no legal action to a message."""
    space, glitches = spaces.observation, {}
    rewards_fit = np.abs(step.reward) <= _LARGEST
    if not (rewards_fit.all() and space.is_finite(step.observation)):
        for row, env in enumerate(step.envs.tolist()):
            if not rewards_fit[row]:
                glitches[env] = f"the reward {step.reward[row]}; expected a finite float32"
            elif found := space.find_infinite(step.observation[row]):
                glitches[env] = f"{found}; expected a finite float32"
    if isinstance(space, Composite) and space.mask is not None:
        is_stuck = is_step(step.flags) & ~allows_an_action(space, spaces.action, step.observation)
        for env in step.envs[is_stuck].tolist():
            glitches[env] = "an action mask that masks every action, before the episode's end"
    return glitches
