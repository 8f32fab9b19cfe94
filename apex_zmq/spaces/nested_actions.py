"""Nested Dict and Tuple actions. They are stored flat, and nested again for the environment."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from apex_zmq.nests import Path
from apex_zmq.spaces.axes import name_of


class ActionPart(BaseModel, frozen=True):
    path: Path
    shape: tuple[int, ...]
    dtype: str
    choices: int  # its entries in an action mask; 0 for a continuous part

    @property
    def name(self) -> str:
        return name_of(self.path)

    def of(self, action: Any) -> np.ndarray:
        try:
            return np.asarray(functools.reduce(operator.getitem, self.path, action))
        except (LookupError, TypeError):
            raise ValueError(f"an action with no part {self.name}") from None


class Nest(BaseModel, frozen=True):
    """The structure of a Dict or Tuple action.

    Its discrete parts are stored end to end in one array, and its continuous parts in another.
    """

    parts: tuple[ActionPart, ...]
    tuples: tuple[Path, ...]  # the nodes that are Tuples; the others are Dicts

    def spans(self) -> Iterator[tuple[ActionPart, slice]]:
        """Yields each part, with its columns in the discrete or in the continuous array."""
        ends = {True: 0, False: 0}
        for part in self.parts:
            start = ends[part.choices > 0]
            end = ends[part.choices > 0] = start + math.prod(part.shape)
            yield part, slice(start, end)

    def split(self, discrete: Any, continuous: Any) -> Any:
        """Turns flat [envs, columns] discrete and continuous actions into dicts and tuples."""
        arrays: dict[Path, np.ndarray] = {}
        for part, span in self.spans():
            flat = (discrete if part.choices else continuous)[:, span]
            arrays[part.path] = flat.astype(part.dtype).reshape(len(flat), *part.shape)
        return self._assemble(arrays, ())

    def join(self, actions: Any) -> tuple[Any, Any]:
        """Undoes `split`. Raises ValueError for a part that is missing or has the wrong size."""
        discrete, continuous = list[np.ndarray](), list[np.ndarray]()
        for part in self.parts:
            batch, size = part.of(actions), math.prod(part.shape)
            if not batch.ndim or batch.size != len(batch) * size:
                raise ValueError(
                    f"an action whose part {part.name} is not of the shape {part.shape}"
                )
            (discrete if part.choices else continuous).append(batch.reshape(len(batch), size))
        return discrete and np.hstack(discrete), continuous and np.hstack(continuous)

    def as_batch(self, action: Any) -> Any:
        """Returns one action as a batch of one."""
        return self._assemble({part.path: part.of(action)[None] for part in self.parts}, ())

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Flattens a mask that is nested as the action is. A missing part allows every choice."""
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
