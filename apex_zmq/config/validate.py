"""Turn plain data into settings, or into one message that names each wrong key."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from apex_zmq.config.migrate import migrate
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Section
from apex_zmq.errors import ConfigError

S = TypeVar("S", bound=Section)


def parse_config(data: Mapping[str, Any]) -> Config:
    return validate(Config, migrate(data))


def validate(section: type[S], data: Mapping[str, Any], prefix: str = "") -> S:
    """Checks plain data as a section, whose keys begin with `prefix`, such as `algorithm.`."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        keys = sorted({*keys_of(section, prefix), *keys_of(Config)})
        faults = (_describe(fault, prefix, keys) for fault in error.errors())
        raise ConfigError("\n".join(dict.fromkeys(faults))) from None


def keys_of(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from keys_of(field.annotation, f"{prefix}{name}.")


def nearest(word: str, choices: list[str]) -> str:
    for choice in choices:
        if word == "".join(part[:1] for part in choice.split("_")):  # as lr is to learning_rate
            return choice
    return difflib.get_close_matches(word, choices, n=1, cutoff=0)[0]


def _describe(fault: Mapping[str, Any], prefix: str, keys: list[str]) -> str:
    key = prefix + ".".join(str(part) for part in fault["loc"])
    match fault["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key; did you mean {_suggest(key, keys)}?"
        case "missing":
            return f"{'env.id' if key == 'env' else key}: missing"
        case "value_error":
            error = fault["ctx"]["error"]
            return f"{key}: {error}" if fault["loc"] else str(error)
        case "model_type":
            return f"{key}: expected a section of keys, not {fault['input']!r}"
    return f"{key}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}"


def _suggest(key: str, keys: list[str]) -> str:
    """Returns the same name in another section, or else the nearest name in this one."""
    section, _, name = key.rpartition(".")
    headings = {other.rpartition(".")[0] for other in keys}
    for other in keys:
        if other.rpartition(".")[2] == name and other not in headings:
            return other
    siblings = [other.rpartition(".")[2] for other in keys if other.rpartition(".")[0] == section]
    return nearest(name, siblings)
