"""Read a config from a YAML file or by its shipped name, with overrides."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from apex_zmq.config.migrate import upgrade_version, without_outdated_options
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import parse_config
from apex_zmq.config.yaml_text import KEYWORD_ARGUMENTS, MOST_DEPTH, read_yaml, write_yaml
from apex_zmq.errors import ConfigError

SHIPPED = Path(__file__).parent.parent / "configs"

Source = str | PathLike[str] | Mapping[str, Any]


def load_config(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    base: Path | None = None,
    chosen: Mapping[str, Any] | None = None,
) -> Config:
    """Loads a config from a path, a shipped name or a mapping. Keys may be dotted or nested.

    On a resume, `base` is the run's saved config, which gives the keys that neither the source nor
    the overrides set. `chosen` are the values that were picked to suit the earlier machine; a saved
    key that still has such a value is left out, so that it is picked again.
    """
    given = source if isinstance(source, Mapping) else _read_file(_find(source))
    saved = _read_file(base) if base else {}
    for key, value in (chosen or {}).items():
        heading, name = key.split(".")
        if isinstance(section := saved.get(heading), dict) and section.get(name) == value:
            del section[name]
    data = upgrade_version(saved)
    changes = [_undotted({key: value}) for key, value in (overrides or {}).items()]
    for update in (upgrade_version(_undotted(given)), *changes):  # overrides are of this release
        data = _merge(without_outdated_options(data, update), update)
    return parse_config(data)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `KEY=VALUE` arguments, each value as YAML, and merges them in their order."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--set {assignment}: expected KEY=VALUE, such as seed=1")
        value = read_yaml(text, f"--set {assignment:.200}", key.strip())
        overrides = _merge(overrides, _undotted({key.strip(): value}))
    return overrides


def dump_config(config: Config, omitted_keys: Iterable[str] = ()) -> bytes:
    data = config.model_dump(mode="json")
    for key in omitted_keys:
        section, name = key.split(".")
        del data[section][name]
    return write_yaml(data)


def shipped_names() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in SHIPPED.glob("*/*.yaml"))


def _find(source: str | PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.exists() and not path.is_dir():
        return path
    name = str(source).removesuffix(".yaml")
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    raise ConfigError(f"{source}: no such config file; shipped: {', '.join(shipped_names())}")


def _read_file(path: Path) -> Mapping[str, Any]:
    try:
        data = read_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: expected YAML keys, such as `env: {{id: CartPole-v1}}`")
    return _undotted(data)


def _undotted(data: Mapping[Any, Any], path: tuple[Any, ...] = ()) -> dict[Any, Any]:
    """Nests the dotted keys. A key inside keyword arguments is the user's own, and stays whole."""
    nested: dict[Any, Any] = {}
    for key, value in data.items():
        is_own = not isinstance(key, str) or any(part in KEYWORD_ARGUMENTS for part in path)
        *headings, name = parts = [key] if is_own else key.split(".")
        if len(path) + len(parts) > MOST_DEPTH:
            raise ConfigError(f"{(*path, *parts)[0]}: it nests more than {MOST_DEPTH} deep")
        value = {name: _undotted(value, (*path, *parts)) if isinstance(value, Mapping) else value}
        for heading in reversed(headings):
            value = {heading: value}
        _add(nested, value, path)
    return nested


def _add(nested: dict[Any, Any], more: dict[Any, Any], path: tuple[Any, ...]) -> None:
    for key, value in more.items():
        known = nested.get(key)
        if isinstance(known, dict) and isinstance(value, dict):
            _add(known, value, (*path, key))
        elif key not in nested or (known is None and isinstance(value, dict)):
            nested[key] = value
        elif not (value is None and isinstance(known, dict)):  # a heading with nothing under it
            raise ConfigError(f"{'.'.join(map(str, (*path, key)))}: is given twice")


def _merge(base: Any, update: Any) -> Any:
    if not isinstance(update, Mapping):
        return update
    merged = dict(base) if isinstance(base, Mapping) else {}
    for key, value in update.items():
        merged[key] = _merge(merged.get(key), value)
    return merged
