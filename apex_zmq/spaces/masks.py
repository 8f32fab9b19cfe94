"""Reads the action mask from a stored observation: a Dict observation packed into one array."""

import numpy as np

from apex_zmq.errors import ConfigError
from apex_zmq.spaces.actions import ActionSpace
from apex_zmq.spaces.observations import Composite, ObservationSpace

KEY = "action_mask"


def with_mask(env_id: str, space: ObservationSpace, actions: ActionSpace) -> Composite:
    size = choices_of(actions)
    for index, part in enumerate(space.parts if isinstance(space, Composite) else ()):
        if part.path == (KEY,) and part.leaf.kind == "vector" and part.leaf.stored.shape == (size,):
            assert isinstance(space, Composite)
            return Composite(parts=space.parts, dtype=space.dtype, mask=index)
    raise ConfigError(
        f"env.action_mask: the observation of {env_id} has no {KEY} that is a vector of {size}, "
        "one entry for each choice. A VectorEnv must join the masks of a nested action. If it is "
        "no mask, set env.action_mask to none"
    )


def mask_of(space: Composite, rows: np.ndarray) -> np.ndarray:
    """Returns the [E, choices] boolean mask of [E, ...] stored observations."""
    assert space.mask is not None
    mask = rows[:, space.spans[space.mask]]
    if space.dtype == "uint8":
        mask = mask.view(space.parts[space.mask].leaf.stored.dtype)
    return mask != 0


def allows_an_action(space: Composite, actions: ActionSpace, rows: np.ndarray) -> np.ndarray:
    """Returns whether each observation's mask allows a choice in every discrete sub-action."""
    starts = np.cumsum((0, *actions.mask_counts[:-1]))
    return np.asarray(np.logical_or.reduceat(mask_of(space, rows), starts, axis=1).all(axis=1))


def allows_the_actions(
    space: Composite, actions: ActionSpace, rows: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """Returns whether each observation's mask allows the stored action that was taken there."""
    counts = actions.mask_counts
    if getattr(actions, "factors", ()):
        taken = np.stack(np.unravel_index(taken, counts), axis=1)
    indices = taken.reshape(len(rows), -1)[:, : len(counts)].astype(int)
    places = indices + np.cumsum((0, *counts[:-1]))
    return np.asarray(np.take_along_axis(mask_of(space, rows), places, axis=1).all(axis=1))


def choices_of(actions: ActionSpace) -> int:
    if not actions.mask_counts:
        raise ConfigError("env.action_mask: continuous actions cannot be masked; use none")
    return sum(actions.mask_counts)
