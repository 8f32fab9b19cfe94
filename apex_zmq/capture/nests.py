"""Tensors nested in tuples, lists and dicts. Torch's pytree is ten times slower on these."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def leaves(nest: Any) -> list[Any]:
    if not isinstance(nest, tuple | list | dict):
        return [nest]
    found = []
    for part in nest.values() if isinstance(nest, dict) else nest:
        if isinstance(part, Tensor):
            found.append(part)
        else:
            found += leaves(part)
    return found


def map_leaves(function: Callable[[Any], Any], nest: Any, kind: type = Tensor) -> Any:
    """Returns the same nest, with `function` applied to each leaf of this kind."""
    if isinstance(nest, kind):
        return function(nest)
    if isinstance(nest, dict):
        return {key: map_leaves(function, part, kind) for key, part in nest.items()}
    if isinstance(nest, tuple | list):
        parts = [map_leaves(function, part, kind) for part in nest]
        return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)
    return nest
