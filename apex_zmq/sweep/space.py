"""Reads the settings that a sweep varies: `--grid` arguments, or a `--search` file."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from apex_zmq.config.secrets import hide_secrets
from apex_zmq.config.section import Section
from apex_zmq.config.validate import validate
from apex_zmq.config.yaml_text import read_yaml
from apex_zmq.errors import ConfigError

_FORMS = "a list of choices, or a range such as {low: 1e-5, high: 1e-2, log: true}"


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError(f"with log, low ({self.low}) must be above 0")
        return self

    def of_type(self, kind: type[int] | type[float]) -> Self:
        return self.model_copy(update={"low": kind(self.low), "high": kind(self.high)})


Space = dict[str, list[Any] | Range]  # by dotted key


def labelled(key: str, choices: list[Any]) -> dict[str, Any]:
    """Returns the choices by their labels for Optuna: their JSON text, with any secrets hidden."""
    found = {}
    for index, choice in enumerate(choices):
        shown = hide_secrets({key: choice})[key]
        found[json.dumps(choice if shown == choice else [index, shown])] = choice
    return found


def read_grid(arguments: Iterable[str]) -> Space:
    space: Space = {}
    for argument in arguments:
        key, _, text = (part.strip() for part in argument.partition("="))
        values = read_yaml(text, f"--grid {argument:.200}", key)
        if not (key and isinstance(values, list)):
            raise ConfigError(
                f"--grid {argument}: expected KEY=[VALUE, ...], as in 'actors.envs=[8, 16]'"
            )
        _add(space, key, values, "--grid")
    return space


def read_search(path: Path) -> Space:
    try:
        data = read_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"--search {path}: {error.strerror}") from None
    if not (isinstance(data, dict) and data):
        raise ConfigError(f"{path}: expected config keys, each with {_FORMS}")
    space: Space = {}
    _read_section(space, data, "", f"{path}:")
    return space


def _read_section(space: Space, data: Mapping[Any, Any], prefix: str, origin: str) -> None:
    for name, value in data.items():
        key = f"{prefix}{name}"
        if isinstance(value, list):
            _add(space, key, value, origin)
        elif not (isinstance(value, dict) and value):
            raise ConfigError(f"{origin} {key}: expected {_FORMS}; --set gives a fixed value")
        elif any(type(value.get(end)) in (int, float, str) for end in ("low", "high")):
            _add(space, key, validate(Range, value, f"{origin} {key}."), origin)
        else:
            _read_section(space, value, f"{key}.", origin)


def _add(space: Space, key: str, values: list[Any] | Range, origin: str) -> None:
    if key == "seed":
        raise ConfigError(f"{origin} seed: use --seeds N, and --set seed=FIRST")
    if key in space:
        raise ConfigError(f"{origin} {key}: is given twice")
    if isinstance(values, list) and (not values or len({*map(repr, values)}) < len(values)):
        raise ConfigError(f"{origin} {key}: expected one or more values, each of them once")
    space[key] = values
