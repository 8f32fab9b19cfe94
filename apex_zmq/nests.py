"""Walks nests: values inside tuples, lists and dicts, at any depth.

A leaf is a value that is none of those containers. Torch's pytree does the same job, but needs
torch and is ten times slower on small nests.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Path = tuple[str | int, ...]  # the keys and positions that lead to a value inside a nest
Parts = Iterable[tuple[Any, Any]]  # the key or position of each value in a container, and the value

_SEQUENCES = (tuple, list)
_CONTAINERS = (tuple, list, dict)


def leaves(nest: Any) -> list[Any]:
    """Returns the leaves in order. For speed, a mapping that is no dict counts as a leaf."""
    if not isinstance(nest, _CONTAINERS):
        return [nest]
    found = []
    for part in nest.values() if isinstance(nest, dict) else nest:
        if isinstance(part, _CONTAINERS):
            found += leaves(part)
        else:
            found.append(part)
    return found


def map_leaves(function: Callable[[Any], Any], nest: Any, kind: type | tuple[type, ...]) -> Any:
    """Returns a copy of the nest, with `function` applied to each value of the type `kind`."""
    if isinstance(nest, kind):
        return function(nest)
    if isinstance(nest, _SEQUENCES):
        return _sequence_like(nest, [map_leaves(function, part, kind) for part in nest])
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, part, kind) for key, part in nest.items()}
    return nest


def map_with_paths(function: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """Returns a copy of the nest, with `function(path, leaf)` in place of each leaf."""
    if (parts := _parts_of(nest)) is None:
        return function(path, nest)
    mapped = {key: map_with_paths(function, part, (*path, key)) for key, part in parts}
    return mapped if isinstance(nest, Mapping) else _sequence_like(nest, [*mapped.values()])


def map_arrays(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Applies `function` to each array of a nest, together with the same array of each other nest.

    As in Gymnasium's observations and actions, a list counts as an array and not as a container.
    """
    if isinstance(nest, Mapping):
        return {k: map_arrays(function, nest[k], *(other[k] for other in others)) for k in nest}
    if isinstance(nest, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)


def _parts_of(nest: Any) -> Parts | None:
    if isinstance(nest, _SEQUENCES):
        return enumerate(nest)
    return nest.items() if isinstance(nest, Mapping) else None


def walk(
    nest: Any, parts_of: Callable[[Any], Parts | None] = _parts_of, path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """Yields the path and the value of the nest itself, and of every container and leaf in it.

    `parts_of` returns what a container holds, and None for a leaf.
    """
    yield path, nest
    for key, part in parts_of(nest) or ():
        yield from walk(part, parts_of, (*path, key))


def leaves_with_paths(
    nest: Any, parts_of: Callable[[Any], Parts | None] = _parts_of
) -> list[tuple[Path, Any]]:
    return [(path, value) for path, value in walk(nest, parts_of) if parts_of(value) is None]


def _sequence_like(sequence: Any, parts: list[Any]) -> Any:
    is_named_tuple = hasattr(sequence, "_fields")
    return type(sequence)(*parts) if is_named_tuple else type(sequence)(parts)
