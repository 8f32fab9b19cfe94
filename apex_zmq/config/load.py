"""Read a config from a YAML file or by its shipped name, with overrides."""

import io
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from apex_zmq.config.schema import Config
from apex_zmq.config.validate import parse_config
from apex_zmq.errors import ConfigError

SHIPPED = Path(__file__).parent.parent / "configs"

Source = str | PathLike[str] | Mapping[str, Any]


def load_config(
    source: Source, overrides: Mapping[str, Any] | None = None, base: Path | None = None
) -> Config:
    """`source` is a path, a shipped name or a mapping. Overrides may be dotted or nested.

    The file at `base` gives the keys that neither sets.
    """
    given = source if isinstance(source, Mapping) else _read_file(_find(source))
    data = _merge(_read_file(base) if base else {}, given)
    for key, value in (overrides or {}).items():
        data = _merge(data, _nested(key, value))
    return parse_config(data)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `KEY=VALUE` arguments, each value as YAML, and merges them in their order."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--set {assignment}: expected KEY=VALUE, such as seed=1")
        value = _read_yaml(text, f"--set {assignment}")
        overrides = _merge(overrides, _nested(key.strip(), value))
    return overrides


def dump_config(config: Config, omitted_keys: Iterable[str] = ()) -> bytes:
    data = config.model_dump(mode="json")
    for key in omitted_keys:
        section, name = key.split(".")
        del data[section][name]
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.BytesIO()
    yaml.dump(data, text)
    return text.getvalue()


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
        data = _read_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: expected YAML keys, such as `env: {{id: CartPole-v1}}`")
    return data


def _read_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line}: {error.problem}") from None
    except (YAMLError, ValueError) as error:
        raise ConfigError(f"{origin}: {str(error).splitlines()[0]}") from None


def _nested(key: str, value: Any) -> Any:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _merge(base: Any, update: Any) -> Any:
    if not isinstance(update, Mapping):
        return update
    merged = dict(base) if isinstance(base, Mapping) else {}
    for key, value in update.items():
        merged[key] = _merge(merged.get(key), value)
    return merged
