"""Describes action spaces as plain data, and decodes stored actions for an environment.

A stored action is the flat form that networks output and the replay keeps: indices or floats.
"""

import math
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column
from apex_zmq.nests import Path, leaves_with_paths, map_arrays, walk
from apex_zmq.spaces.axes import inner_spaces, name_of
from apex_zmq.spaces.nested_actions import ActionPart, Nest

_NO_BOUND = 1e30  # environments also write "unbounded" as the largest float
_MOST_INTEGERS = 10_000  # the most values between the bounds of an integer Box
_NEAR_BOUND = 0.01  # where two bounds are at -1 and 1


class _Actions(BaseModel, frozen=True):
    nest: Nest | None = None  # of a Dict or Tuple space; the other fields describe it flattened

    @property
    def mask_counts(self) -> tuple[int, ...]:
        """Returns the number of entries that each discrete part has in an action mask."""
        return getattr(self, "factors", ()) or getattr(self, "counts", ())

    @property
    def floats(self) -> int:
        """Returns the number of continuous values in one action."""
        return len(getattr(getattr(self, "box", self), "low", ()))

    def decode(self, actions: np.ndarray) -> Any:
        """Turns [E, *stored.shape] stored actions into a batch as a `VectorEnv` takes it."""
        raise NotImplementedError

    def encode(self, actions: Any) -> np.ndarray:
        """Undoes `decode`. Raises ValueError for an action that is not one of the space's."""
        raise NotImplementedError

    def encode_one(self, action: Any) -> np.ndarray:
        """Returns one action, given as an environment takes it, in its stored form."""
        if self.nest:
            return self.encode(self.nest.as_batch(action))[0]
        return self.encode([action])[0]

    def decode_each(self, actions: np.ndarray) -> Any:
        """Turns [E, *stored.shape] stored actions into one action for each of E environments."""
        batch = self.decode(actions)
        if not self.nest:
            return batch
        return [map_arrays(itemgetter(row), batch) for row in range(len(actions))]


class DiscreteActions(_Actions, frozen=True):
    """Discrete actions are stored as indices from 0."""

    kind: Literal["Discrete", "MultiDiscrete"]
    shape: tuple[int, ...]  # as the environment takes it
    counts: tuple[int, ...]  # choices in each part, flattened
    starts: tuple[int, ...]
    dtype: str
    factors: tuple[int, ...] = ()  # the original `counts`, after `as_product` has combined them

    @property
    def stored(self) -> Column:
        return Column("int32", () if self.kind == "Discrete" else (len(self.counts),))

    def decode(self, actions: np.ndarray) -> Any:
        if self.factors:
            actions = np.stack(np.unravel_index(actions, self.factors), axis=1)
        batch = (actions + self.starts).astype(self.dtype).reshape(len(actions), *self.shape)
        return self.nest.split(batch, None) if self.nest else batch

    def encode(self, actions: Any) -> np.ndarray:
        given = _as_rows(self.nest.join(actions)[0] if self.nest else actions, len(self.starts))
        indices = given - self.starts
        if (is_wrong := (indices % 1 != 0) | (indices < 0) | (indices >= self.mask_counts)).any():
            wrong = given[is_wrong.any(1)][0].tolist()
            raise ValueError(f"the action {wrong!r:.80}, which is outside its space")
        whole = indices.astype(np.int32)
        chosen = np.ravel_multi_index(tuple(whole.T), self.factors) if self.factors else whole
        return chosen.astype(np.int32).reshape(len(given), *self.stored.shape)

    def draw(self, count: int, rng: np.random.Generator, mask: Any = None) -> np.ndarray:
        """Returns `count` random stored actions, obeying any [count, choices] action mask."""
        scores = rng.random((count, sum(self.mask_counts))) + (0 if mask is None else mask)
        parts = [p.argmax(1) for p in np.split(scores, np.cumsum(self.mask_counts[:-1]), axis=1)]
        chosen = np.ravel_multi_index(parts, self.factors) if self.factors else np.stack(parts, 1)
        return chosen.reshape(count, *self.stored.shape)

    def as_product(self) -> "DiscreteActions":
        """Returns this MultiDiscrete space as a Discrete one, with a choice per combination."""
        counts = (math.prod(self.counts),)
        return self.model_copy(
            update={"kind": "Discrete", "counts": counts, "factors": self.counts}
        )


class BoxActions(_Actions, frozen=True):
    """Continuous actions, stored so that -1 and 1 are the bounds. Unbounded ones are not scaled."""

    kind: Literal["Box"] = "Box"
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]  # flattened; None for no bound
    high: tuple[float | None, ...]

    @property
    def stored(self) -> Column:
        return Column("float32", (len(self.low),))

    def decode(self, actions: np.ndarray) -> Any:
        middle, reach, low, high = self.scaling
        scaled = (middle + reach * actions).clip(low, high)
        batch = scaled.astype(self.dtype).reshape(len(actions), *self.shape)
        return self.nest.split(None, batch) if self.nest else batch

    def encode(self, actions: Any) -> np.ndarray:
        """Clips an action that lies beyond its bounds, as `decode` does."""
        middle, reach, low, high = self.scaling
        given = _as_rows(self.nest.join(actions)[1] if self.nest else actions, len(self.low))
        return ((given.clip(low, high) - middle) / np.where(reach, reach, 1)).astype(np.float32)

    def draw(self, count: int, rng: np.random.Generator, mask: Any = None) -> np.ndarray:
        return (self.stored_middle + rng.uniform(-1, 1, (count, len(self.low)))).astype(np.float32)

    @property
    def stored_middle(self) -> list[float]:
        """Returns the centre of random stored actions: 0, or 1 inside a one-sided bound."""
        return [
            0.0 if (low is None) == (high is None) else high - 1 if low is None else low + 1  # type: ignore[operator]
            for low, high in zip(self.low, self.high, strict=True)
        ]

    @property
    def scaling(self) -> np.ndarray:
        """Returns [4, D]: the offset and the scale that decode an action, then its two bounds."""
        low, high = np.array(self._bounds)
        bounded = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(bounded, low, -1) / 2, np.where(bounded, high, 1) / 2
        return np.stack([start + end, end - start, low, high])

    @property
    def stored_bounds(self) -> np.ndarray:
        """Returns [2, D]: the lowest and the highest stored action, which may be infinite."""
        bounds = np.array(self._bounds)
        return np.where(np.isfinite(bounds).all(axis=0), [[-1], [1]], bounds)

    @cached_property
    def _bounds(self) -> list[list[float]]:
        return [
            [missing if bound is None else bound for bound in bounds]
            for bounds, missing in ((self.low, -np.inf), (self.high, np.inf))
        ]


class MixedActions(_Actions, frozen=True):
    """Nested actions with both discrete and continuous parts.

    They are stored as floats: first the discrete parts' indices, and then the continuous values.
    """

    kind: Literal["Mixed"] = "Mixed"
    discrete: DiscreteActions
    box: BoxActions

    @property
    def counts(self) -> tuple[int, ...]:
        return self.discrete.counts

    @property
    def stored(self) -> Column:
        return Column("float32", (len(self.counts) + len(self.box.low),))

    def decode(self, actions: np.ndarray) -> Any:
        assert self.nest
        indices, values = np.split(actions, [len(self.counts)], axis=1)
        return self.nest.split(self.discrete.decode(indices.astype(int)), self.box.decode(values))

    def encode(self, actions: Any) -> np.ndarray:
        assert self.nest
        indices, values = self.nest.join(actions)
        parts = self.discrete.encode(indices), self.box.encode(values)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def draw(self, count: int, rng: np.random.Generator, mask: Any = None) -> np.ndarray:
        parts = self.discrete.draw(count, rng, mask), self.box.draw(count, rng)
        return np.concatenate(parts, axis=1, dtype=np.float32)


ActionSpace = DiscreteActions | BoxActions | MixedActions


def _as_rows(actions: Any, size: int) -> np.ndarray:
    """Returns a batch of actions as [N, size] finite floats, or raises ValueError."""
    batch = np.asarray(actions)
    if batch.dtype.kind not in "biuf" or not batch.ndim or batch.size != len(batch) * size:
        raise ValueError(f"an action that is not {size} number{'s' * (size > 1)}")
    if not np.isfinite(batch).all():
        raise ValueError("an action that holds NaN or infinity")
    return batch.reshape(len(batch), size).astype(float)


def describe_actions(env_id: str, space: gym.Space[Any]) -> ActionSpace:
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return _describe_leaf(env_id, (), space)
    leaves = leaves_with_paths(space, inner_spaces)
    found = {path: _describe_leaf(env_id, path, leaf) for path, leaf in leaves}
    if not found:
        raise ConfigError(f"env.id: {env_id} has an action space with nothing in it")
    parts = tuple(
        ActionPart(path=path, shape=leaf.shape, dtype=leaf.dtype, choices=sum(leaf.mask_counts))
        for path, leaf in found.items()
    )
    tuples = (path for path, x in walk(space, inner_spaces) if isinstance(x, gym.spaces.Tuple))
    nest = Nest(parts=parts, tuples=tuple(tuples))
    choices = [leaf for leaf in found.values() if isinstance(leaf, DiscreteActions)]
    boxes = [leaf for leaf in found.values() if isinstance(leaf, BoxActions)]
    counts, starts = sum((c.counts for c in choices), ()), sum((c.starts for c in choices), ())
    low, high = sum((box.low for box in boxes), ()), sum((box.high for box in boxes), ())
    discrete = DiscreteActions(
        kind="MultiDiscrete", shape=(len(counts),), counts=counts, starts=starts, dtype="int64"
    )
    box = BoxActions(shape=(len(low),), dtype="float64", low=low, high=high)
    if choices and boxes:
        return MixedActions(discrete=discrete, box=box, nest=nest)
    return (discrete if choices else box).model_copy(update={"nest": nest})


def _describe_leaf(env_id: str, path: Path, space: gym.Space[Any]) -> DiscreteActions | BoxActions:
    where = f" at {name_of(path)}" if path else ""
    subject = f"env.id: {env_id} has the action space {space}{where}"
    if isinstance(space, gym.spaces.Discrete):
        count, start = int(space.n), int(space.start)
        return DiscreteActions(
            kind="Discrete", shape=(), counts=(count,), starts=(start,), dtype=str(space.dtype)
        )
    if isinstance(space, gym.spaces.MultiBinary):
        space = gym.spaces.MultiDiscrete(np.full(space.shape, 2), np.int8)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return _choices(space, space.nvec, space.start)
    if not isinstance(space, gym.spaces.Box):
        raise ConfigError(
            f"{subject}; it must be Discrete, MultiDiscrete, MultiBinary, a Box, or Dicts and "
            "Tuples of these"
        )
    if np.issubdtype(space.dtype, np.floating):
        low, high = _finite_bounds(space.low), _finite_bounds(space.high)
        return BoxActions(shape=space.shape, dtype=str(space.dtype), low=low, high=high)
    if (space.high.astype(float) - space.low >= _MOST_INTEGERS).any():
        raise ConfigError(
            f"{subject}; each integer is a choice of its own, so there can be at most "
            f"{_MOST_INTEGERS:,} between the bounds. Use a Box of floats, and round"
        )
    return _choices(space, space.high.astype(int) - space.low.astype(int) + 1, space.low)


def _finite_bounds(bounds: np.ndarray) -> tuple[float | None, ...]:
    return tuple(x if abs(x) < _NO_BOUND else None for x in map(float, bounds.ravel()))


def _choices(space: Any, counts: np.ndarray, starts: np.ndarray) -> DiscreteActions:
    return DiscreteActions(
        kind="MultiDiscrete",
        shape=space.shape,
        counts=tuple(counts.ravel().tolist()),
        starts=tuple(starts.astype(int).ravel().tolist()),
        dtype=str(space.dtype),
    )


def saturated_share(space: ActionSpace, actions: np.ndarray) -> float | None:
    """Returns the share of a network's float actions that are at a bound, or None without any."""
    box = space.box if isinstance(space, MixedActions) else space
    if not isinstance(box, BoxActions):
        return None
    (low, high), floats = box.stored_bounds, actions[..., -len(box.low) :]
    return float(((floats <= low + _NEAR_BOUND) | (floats >= high - _NEAR_BOUND)).mean())
