"""Describes observation spaces as plain data, and encodes each observation as an array, a row."""

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.config.environment import EnvSettings
from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column
from apex_zmq.nests import Path, leaves_with_paths
from apex_zmq.spaces.axes import axes_of, holds_bytes, inner_spaces, name_of

_LEAST_SPREAD = 1e-5  # as a share of a number's size; float32 has about 100 values in that range
_LARGE = 1e4  # a number above this gets an offset even if it has not been seen to change


class Leaf(BaseModel, frozen=True):
    """An observation space, or a part of one, that is neither a Dict nor a Tuple."""

    kind: Literal["vector", "image", "discrete"]
    shape: tuple[int, ...]  # as the environment gives it
    stored: Column  # [D], or [H, W, C] for an image
    channels_first: bool = False
    is_stack: bool = False  # its first axis is time, and joins the channels
    is_bytes: bool = False  # its values span 0 to 255
    start: int = 0  # the lowest value of a Discrete
    ranges: tuple[tuple[int, int], ...] = ()  # the start and count of each MultiDiscrete part
    origin: tuple[float, ...] = ()  # is subtracted from a vector before it is rounded to float32

    @functools.cached_property
    def one_hot(self) -> tuple[list[int], list[int]]:
        """Returns, for each one-hot bit, its variable's index and the value that sets the bit."""
        ranges = self.ranges or [(self.start, self.stored.shape[0])]
        parts = [part for part, (_, count) in enumerate(ranges) for _ in range(count)]
        return parts, [start + i for start, count in ranges for i in range(count)]

    @functools.cached_property
    def axes(self) -> tuple[int, ...]:
        """Returns the order of a batch's axes that puts an image's channels last."""
        if self.is_stack:
            return (0, 3, 4, 1, 2) if self.channels_first else (0, 2, 3, 1, 4)
        return (0, 2, 3, 1) if self.channels_first else tuple(range(1 + len(self.shape)))

    def encode(self, observations: Any, name: str = "observation") -> np.ndarray:
        """Returns a batch of observations as new rows. Raises ValueError for a malformed one."""
        batch = np.asarray(observations)
        if batch.shape[1:] != self.shape:
            raise ValueError(f"an {name} of the shape {batch.shape[1:]}; expected {self.shape}")
        _expect_numbers(batch, name)
        if self.kind == "discrete":
            parts, values = self.one_hot
            bits = batch.reshape(len(batch), -1)[:, parts] == values
            if bits.sum() != batch.size:
                wrong = batch[bits.sum(1).argmin()].tolist()
                raise ValueError(f"the {name} {wrong!r:.80}, which is outside its space")
            return bits.astype(self.stored.dtype)
        batch = batch - np.reshape(self.origin, self.shape) if self.origin else batch
        batch = batch.transpose(self.axes)
        if batch.dtype == self.stored.dtype:
            stored = batch.copy()
        else:
            with np.errstate(over="ignore", invalid="ignore"):  # infinity is found later
                stored = batch.astype(self.stored.dtype, order="C")
            if self.stored.dtype == "uint8" and (wrong := batch[stored != batch]).size:
                raise ValueError(f"an {name} that holds {wrong[0]}; expected whole numbers to 255")
        return stored.reshape(len(batch), *self.stored.shape)

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Undoes `encode`, but for rounding. Bits and bytes come back as wide integers."""
        if self.kind == "discrete":
            return np.array(self.one_hot[1])[rows.nonzero()[1]].reshape(len(rows), *self.shape)
        shape = np.array((len(rows), *self.shape))[[*self.axes]]
        batch = rows.reshape(shape).transpose(np.argsort(self.axes))
        if self.origin:
            return batch + np.reshape(self.origin, self.shape)
        return batch.astype(int) if self.stored.dtype == "uint8" else batch

    def copy_one(self, observation: Any, name: str = "observation") -> Any:
        """Checks and copies one observation for `encode_copies`, before a step overwrites it."""
        try:
            copy = np.array(observation)
        except (TypeError, ValueError, RuntimeError):
            copy = np.array(None)
        if copy.shape != self.shape:
            is_array = copy.dtype.kind in "biuf"
            found = f"of the shape {copy.shape}" if is_array else f"that is {observation!r:.60}"
            raise ValueError(
                f"an {name} {' '.join(found.split())}; expected the shape {self.shape}"
            )
        _expect_numbers(copy, name)
        return copy

    def encode_copies(self, copies: Sequence[Any]) -> np.ndarray:
        return self.encode(copies)

    def is_finite(self, stored: np.ndarray) -> bool:
        return self.stored.dtype != "float32" or bool(np.isfinite(stored).all())

    def find_infinite(self, row: np.ndarray, name: str = "observation") -> str:
        """Names the first value of a stored row that is NaN or infinite, if there is one."""
        places = np.flatnonzero(~np.isfinite(row))
        return f"{row.flat[places[0]]} at index {places[0]} of the {name}" if places.size else ""

    def as_floats(self) -> "Leaf":
        return self.model_copy(update={"stored": self.stored._replace(dtype="float32")})

    def unscaled(self) -> "Leaf":
        """Returns this space marked as not needing division by 255, for normalized values."""
        return self.model_copy(update={"is_bytes": False})


def _expect_numbers(array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        wrong = next((x for x in array.flat if not isinstance(x, numbers.Real)), array)
        raise ValueError(f"an {name} that holds {wrong!r:.40}; expected numbers")


class Part(BaseModel, frozen=True):
    path: Path
    leaf: Leaf

    @property
    def name(self) -> str:
        return name_of(self.path)

    @functools.cached_property
    def title(self) -> str:
        return f"observation part {self.name}"

    def of(self, observation: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError):
            raise ValueError(
                f"an observation with no part {self.name}; expected each part of its space"
            ) from None


class Composite(BaseModel, frozen=True):
    """Nested Dict and Tuple spaces. A row holds their leaves end to end, as one array.

    If any leaf is an image, the row holds the leaves' raw bytes. Otherwise it holds floats.
    """

    kind: Literal["composite"] = "composite"
    parts: tuple[Part, ...]
    dtype: Literal["uint8", "float32"]
    mask: int | None = None  # the index of the part that says which actions are allowed
    mask_factors: tuple[int, ...] = ()  # each action part's choices, if they are combined into one

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Returns the slice of a row that each part takes."""
        spans, start = [], 0
        for part in self.parts:
            dtype, shape = part.leaf.stored
            width = np.dtype(dtype).itemsize if self.dtype == "uint8" else 1
            spans.append(slice(start, start + width * math.prod(shape)))
            start = spans[-1].stop
        return spans

    @property
    def stored(self) -> Column:
        return Column(self.dtype, (self.spans[-1].stop,))

    def encode(self, observations: Any) -> np.ndarray:
        return self._join([p.leaf.encode(p.of(observations), p.title) for p in self.parts])

    def copy_one(self, observation: Any) -> Any:
        return [part.leaf.copy_one(part.of(observation), part.title) for part in self.parts]

    def encode_copies(self, copies: Sequence[Any]) -> np.ndarray:
        pairs = zip(self.parts, zip(*copies, strict=True), strict=True)
        return self._join([part.leaf.encode(arrays, part.title) for part, arrays in pairs])

    def decode_part(self, rows: np.ndarray, index: int) -> np.ndarray:
        """Returns one part of [N, D] stored observations, as the environment gave it."""
        leaf, flat = self.parts[index].leaf, rows[:, self.spans[index]]
        return leaf.decode(flat.copy().view(leaf.stored.dtype) if self.dtype == "uint8" else flat)

    def write_part(self, rows: np.ndarray, index: int, values: np.ndarray) -> None:
        """Overwrites one part of [N, D] stored observations."""
        rows[:, self.spans[index]] = self._join([self.parts[index].leaf.encode(values)])

    def find_infinite(self, row: np.ndarray) -> str:
        for part, span in zip(self.parts, self.spans, strict=True):
            values = row[span].view(part.leaf.stored.dtype) if self.dtype == "uint8" else row[span]
            if found := part.leaf.find_infinite(values, part.title):
                return found
        return ""

    def is_finite(self, stored: np.ndarray) -> bool:
        if self.dtype == "float32":
            return bool(np.isfinite(stored).all())
        return all(
            part.leaf.is_finite(stored[:, span].view(part.leaf.stored.dtype))
            for part, span in zip(self.parts, self.spans, strict=True)
        )

    def as_floats(self) -> "Composite":
        """Returns the same space with rows of floats. A network's weights fit both spaces."""
        return Composite(
            parts=self.parts, dtype="float32", mask=self.mask, mask_factors=self.mask_factors
        )

    def unscaled(self) -> "Composite":
        parts = tuple(Part(path=part.path, leaf=part.leaf.unscaled()) for part in self.parts)
        return Composite(parts=parts, dtype="float32")

    def _join(self, arrays: list[np.ndarray]) -> np.ndarray:
        flat = [array.reshape(len(array), -1) for array in arrays]
        if self.dtype == "uint8":
            flat = [array.view(np.uint8) for array in flat]
        return np.concatenate(flat, axis=1, dtype=self.dtype)


ObservationSpace = Leaf | Composite


def parts_of(space: ObservationSpace) -> tuple[Part, ...]:
    return space.parts if isinstance(space, Composite) else (Part(path=(), leaf=space),)


def images_of(space: ObservationSpace) -> list[Part]:
    return [part for part in parts_of(space) if part.leaf.kind == "image"]


def indices_without(space: ObservationSpace, names: Sequence[str]) -> list[int]:
    """Returns the indices of the parts that neither have one of these names nor lie inside one."""
    prefixes = tuple(f"{name}." for name in names)
    return [i for i, part in enumerate(parts_of(space)) if not f"{part.name}.".startswith(prefixes)]


def find_origin(space: ObservationSpace, rows: np.ndarray) -> tuple[float, ...]:
    """Returns `env.origin`: offsets to subtract from numbers whose changes float32 would lose.

    Only vectors of float64 or of wide integers have offsets. `rows` must be encoded with offsets of
    zero. The result is empty if no number needs an offset.
    """
    spans = space.spans if isinstance(space, Composite) else [slice(None)]
    pairs = zip(parts_of(space), spans, strict=True)
    wide = [rows[:, span].copy().view(np.float32) for part, span in pairs if part.leaf.origin]
    numbers = np.hstack([np.empty((len(rows), 0)), *wide])
    size, spread = np.abs(numbers[0]), np.ptp(numbers, axis=0)
    is_lost = (spread < _LEAST_SPREAD * size) & ((spread > 0) | (size > _LARGE))
    return tuple((numbers[0] * is_lost).tolist()) if is_lost.any() else ()


def with_origin(space: ObservationSpace, origin: Sequence[float]) -> ObservationSpace:
    """Returns the space, set to subtract the offsets `origin` from float64 and wide int vectors."""
    count = sum(len(part.leaf.origin) for part in parts_of(space))
    if origin and len(origin) != count:
        raise ConfigError(
            f"the observation has {count} numbers in float64 and wide integer vectors, and "
            f"env.origin has {len(origin)}. The observation has changed since that was measured, "
            "for this config or for the weights of --init-from"
        )
    parts, numbers = [], iter(origin)
    for part in parts_of(space):
        own = tuple(itertools.islice(numbers, len(part.leaf.origin)))
        leaf = part.leaf.model_copy(update={"origin": own if any(own) else ()})
        parts.append(Part(path=part.path, leaf=leaf))
    if isinstance(space, Composite):
        return space.model_copy(update={"parts": tuple(parts)})
    return parts[0].leaf


def describe_observations(settings: EnvSettings, space: gym.Space[Any]) -> ObservationSpace:
    described = _describe_parts(settings, space)
    return described if settings.origin is None else with_origin(described, settings.origin)


def _describe_parts(settings: EnvSettings, space: gym.Space[Any]) -> ObservationSpace:
    leaves = leaves_with_paths(space, inner_spaces)
    parts = tuple(Part(path=path, leaf=_describe_leaf(settings, path, x)) for path, x in leaves)
    if not parts:
        raise ConfigError(f"env.id: {settings.id} has an observation space with nothing in it")
    if not parts[0].path:
        return parts[0].leaf
    if len({part.name for part in parts}) < len(parts):
        raise ConfigError(f"env.id: {settings.id} has two parts of its observation with one name")
    has_image = any(part.leaf.kind == "image" for part in parts)
    return Composite(parts=parts, dtype="uint8" if has_image else "float32")


def _describe_leaf(settings: EnvSettings, path: Path, space: gym.Space[Any]) -> Leaf:
    match space:
        case gym.spaces.Discrete():
            bits = Column("uint8", (int(space.n),))
            return Leaf(kind="discrete", shape=(), stored=bits, start=int(space.start))
        case gym.spaces.MultiDiscrete():
            ranges = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
            bits = Column("uint8", (int(space.nvec.sum()),))
            return Leaf(kind="discrete", shape=space.shape, stored=bits, ranges=tuple(ranges))
        case gym.spaces.MultiBinary():
            bits = Column("uint8", (math.prod(space.shape),))
            return Leaf(kind="vector", shape=space.shape, stored=bits)
        case gym.spaces.Box():
            return _describe_box(space, axes_of(settings, path, space))
    raise ConfigError(
        f"env.id: {settings.id} has {space} in its observation space, at {list(path)}; each "
        "part must be a Box, Discrete, MultiDiscrete or MultiBinary"
    )


def _describe_box(box: gym.spaces.Box, axes: str) -> Leaf:
    stored: tuple[int, ...] = (math.prod(box.shape),)
    if axes != "vector":
        sizes = dict(zip(axes, box.shape, strict=True))
        stored = (sizes["H"], sizes["W"], sizes.get("T", 1) * sizes.get("C", 1))
    is_wide = axes == "vector" and not np.can_cast(box.dtype, np.float32)
    return Leaf(
        kind="vector" if axes == "vector" else "image",
        shape=box.shape,
        stored=Column("uint8" if box.dtype in (np.uint8, np.bool_) else "float32", stored),
        channels_first=axes.endswith("CHW"),
        is_stack=axes.startswith("T"),
        is_bytes=holds_bytes(box),
        origin=(0.0,) * stored[0] if is_wide else (),
    )
