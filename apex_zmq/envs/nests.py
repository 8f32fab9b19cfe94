"""Nested Dict and Tuple actions. They are stored flat, and nested again for the environment."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import BaseModel

from apex_zmq.envs.layouts import Path, name_of


class ActionPart(BaseModel, frozen=True):
    path: Path
    shape: tuple[int, ...]
    dtype: str
    choices: int  # its entries in an action mask; 0 for a continuous part

    @property
    def name(self) -> str:
        return name_of(self.path)


class Nest(BaseModel, frozen=True):
    """The discrete parts lie end to end in one array, and the continuous parts in another."""

    parts: tuple[ActionPart, ...]
    tuples: tuple[Path, ...]  # the nodes that are Tuples; the others are Dicts

    def spans(self) -> Iterator[tuple[ActionPart, slice]]:
        """Yields each part, with its columns among the parts of its own kind."""
        ends = {True: 0, False: 0}
        for part in self.parts:
            start = ends[part.choices > 0]
            end = ends[part.choices > 0] = start + math.prod(part.shape)
            yield part, slice(start, end)

    def split(self, discrete: Any, continuous: Any) -> Any:
        """Turns the two [E, columns] arrays into a nest of [E, *shape] arrays."""
        arrays: dict[Path, np.ndarray] = {}
        for part, span in self.spans():
            flat = (discrete if part.choices else continuous)[:, span]
            arrays[part.path] = flat.astype(part.dtype).reshape(len(flat), *part.shape)
        return self._assemble(arrays, ())

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Joins a mask that is nested as the action is. A part without one allows every choice."""
        flat = []
        for part in (part for part in self.parts if part.choices):
            own = mask
            for key in part.path:
                own = own.get(key) if isinstance(own, Mapping) else own and own[key]
            flat.append(np.ones(part.choices) if own is None else np.hstack([*own]))
        return np.concatenate(flat)

    def _assemble(self, arrays: dict[Path, np.ndarray], path: Path) -> Any:
        if path in arrays:
            return arrays[path]
        keys = dict.fromkeys(each[len(path)] for each in arrays if each[: len(path)] == path)
        children = {key: self._assemble(arrays, (*path, key)) for key in keys}
        return tuple(children.values()) if path in self.tuples else children


def tuple_paths(space: gym.Space[Any], path: Path = ()) -> Iterator[Path]:
    if isinstance(space, gym.spaces.Tuple):
        yield path
        for position, inner in enumerate(space.spaces):
            yield from tuple_paths(inner, (*path, position))
    elif isinstance(space, gym.spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from tuple_paths(space[key], (*path, key))


def map_arrays(function: Any, nest: Any, *others: Any) -> Any:
    """Applies a function to each array of a nest, and to the same arrays of the other nests."""
    if isinstance(nest, Mapping):
        return {k: map_arrays(function, nest[k], *(each[k] for each in others)) for k in nest}
    if isinstance(nest, tuple):
        return tuple(map_arrays(function, *inner) for inner in zip(nest, *others, strict=True))
    return function(nest, *others)


def row_of(nest: Any, row: int) -> Any:
    return map_arrays(lambda array: array[row], nest)
