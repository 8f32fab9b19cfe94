"""Observation spaces as plain data, and the way from an observation to its stored row."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.errors import ConfigError
from apex_zmq.experience.layout import Column

Path = tuple[str | int, ...]  # the keys and positions that lead to a leaf


class Leaf(BaseModel, frozen=True):
    """A space that has no others in it."""

    kind: Literal["vector", "image", "discrete"]
    shape: tuple[int, ...]  # as the environment gives it
    stored: Column  # [D], or [H, W, C] for an image
    channels_first: bool = False
    is_bytes: bool = False  # its values span 0 to 255
    start: int = 0  # the lowest value of a Discrete
    ranges: tuple[tuple[int, int], ...] = ()  # the start and count of each MultiDiscrete part

    @functools.cached_property
    def one_hot(self) -> tuple[list[int], list[int]]:
        """For each stored bit of a discrete space: the part that it tests, and for what value."""
        ranges = self.ranges or [(self.start, self.stored.shape[0])]
        parts = [part for part, (_, count) in enumerate(ranges) for _ in range(count)]
        return parts, [start + i for start, count in ranges for i in range(count)]

    def encode(self, observations: Any) -> np.ndarray:
        """[E, *shape] -> [E, *stored.shape]. Always a copy: environments reuse their arrays."""
        batch = np.asarray(observations)
        if batch.shape[1:] != self.shape:
            raise ValueError(f"an observation has the shape {batch.shape[1:]}, not {self.shape}")
        if self.kind == "discrete":
            parts, values = self.one_hot
            bits = batch.reshape(len(batch), -1)[:, parts] == values
            if bits.sum() != batch.size:
                raise ValueError(f"a discrete observation is outside its space: {batch}")
            batch = bits
        elif self.channels_first:
            batch = batch.transpose(0, 2, 3, 1)
        return batch.astype(self.stored.dtype, order="C").reshape(len(batch), *self.stored.shape)

    def encode_one(self, observation: Any) -> np.ndarray:
        return self.encode([observation])

    def is_finite(self, stored: np.ndarray) -> bool:
        return self.stored.dtype != "float32" or bool(np.isfinite(stored).all())

    def as_floats(self) -> "Leaf":
        return self.model_copy(update={"stored": self.stored._replace(dtype="float32")})

    def unscaled(self) -> "Leaf":
        """For values that a normalizer has scaled already."""
        return self.model_copy(update={"is_bytes": False})


class Part(BaseModel, frozen=True):
    path: Path
    leaf: Leaf

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    def of(self, observation: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError):
            raise ValueError(
                f"an observation has no part {self.name}; give it as apex_zmq.make_env's "
                "environment does"
            ) from None


class Composite(BaseModel, frozen=True):
    """Nested Dict and Tuple spaces. A row is their leaves end to end, so it travels as one array.

    With an image among them it is their bytes, and is compressed as a frame; otherwise floats.
    """

    kind: Literal["composite"] = "composite"
    parts: tuple[Part, ...]
    dtype: Literal["uint8", "float32"]
    mask: int | None = None  # the part that says which actions are allowed

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each part lies in a row."""
        spans, end = [], 0
        for part in self.parts:
            dtype, shape = part.leaf.stored
            width = np.dtype(dtype).itemsize if self.dtype == "uint8" else 1
            spans.append(slice(end, end := end + width * math.prod(shape)))
        return spans

    @property
    def stored(self) -> Column:
        return Column(self.dtype, (self.spans[-1].stop,))

    def encode(self, observations: Any) -> np.ndarray:
        return self._join([part.leaf.encode(part.of(observations)) for part in self.parts])

    def encode_one(self, observation: Any) -> np.ndarray:
        return self._join([part.leaf.encode_one(part.of(observation)) for part in self.parts])

    def is_finite(self, stored: np.ndarray) -> bool:
        if self.dtype == "float32":
            return bool(np.isfinite(stored).all())
        return all(
            part.leaf.is_finite(stored[:, span].view(part.leaf.stored.dtype))
            for part, span in zip(self.parts, self.spans, strict=True)
        )

    def as_floats(self) -> "Composite":
        """The same space with rows of floats. A network for one has the weights for the other."""
        return Composite(parts=self.parts, dtype="float32", mask=self.mask)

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


def describe_observations(env_id: str, space: gym.Space[Any]) -> ObservationSpace:
    parts = tuple(_walk(env_id, space, ()))
    if not parts:
        raise ConfigError(f"env.id: {env_id} has an observation space with nothing in it")
    if not parts[0].path:
        return parts[0].leaf
    if len({part.name for part in parts}) < len(parts):
        raise ConfigError(f"env.id: {env_id} has two parts of its observation with one name")
    has_image = any(part.leaf.kind == "image" for part in parts)
    return Composite(parts=parts, dtype="uint8" if has_image else "float32")


def _walk(env_id: str, space: gym.Space[Any], path: Path) -> Iterator[Part]:
    match space:
        case gym.spaces.Dict():
            for key in sorted(space.spaces, key=str):  # so that no order of keys matters
                yield from _walk(env_id, space[key], (*path, key))
        case gym.spaces.Tuple():
            for position, inner in enumerate(space.spaces):
                yield from _walk(env_id, inner, (*path, position))
        case _ if leaf := _describe_leaf(space):
            yield Part(path=path, leaf=leaf)
        case _:
            raise ConfigError(
                f"env.id: {env_id} has {space} in its observation space, at {list(path)}; each "
                "part must be a Box, Discrete, MultiDiscrete or MultiBinary"
            )


def _describe_leaf(space: gym.Space[Any]) -> Leaf | None:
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
            return _describe_box(space)
    return None


def _describe_box(box: gym.spaces.Box) -> Leaf:
    shape = box.shape
    dtype = "uint8" if box.dtype in (np.uint8, np.bool_) else "float32"
    channels_first = len(shape) == 3 and shape[0] < shape[2]
    stored: tuple[int, ...]
    if len(shape) == 2:
        stored = (*shape, 1)
    elif len(shape) == 3:
        stored = (*shape[1:], shape[0]) if channels_first else shape
    else:
        stored = (int(np.prod(shape)),)
    return Leaf(
        kind="image" if len(stored) == 3 else "vector",
        shape=shape,
        stored=Column(dtype, stored),
        channels_first=channels_first,
        is_bytes=bool((box.low == 0).all() and (box.high == 255).all()),
    )
