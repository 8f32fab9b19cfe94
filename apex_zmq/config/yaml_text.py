"""Reads and writes YAML. In keyword arguments, an unquoted yes or no is a boolean."""

import io
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from apex_zmq.errors import ConfigError

MOST_DEPTH = 32
MOST_VALUES = 100_000  # with every alias expanded

# YAML 1.2 reads these as text, and as text they are true. Typed keys convert them by themselves.
_WORDS: dict[str, bool | None] = {"None": None} | {
    spelling: value
    for word, value in {"yes": True, "on": True, "no": False, "off": False}.items()
    for spelling in (word, word.title(), word.upper())
}
KEYWORD_ARGUMENTS = ("kwargs", "torso_kwargs")  # the keys whose values have no known types


class _Word(str):
    """An unquoted yes, no, on, off or None in YAML."""


class _Constructor(SafeConstructor):
    def construct_text(self, node: Any) -> str:
        text = str(self.construct_scalar(node))
        return _Word(text) if text in _WORDS and not node.style else text


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        style = "'" if text in _WORDS else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Constructor.add_constructor("tag:yaml.org,2002:str", _Constructor.construct_text)
_Representer.add_representer(str, _Representer.represent_text)


def read_yaml(text: str | bytes, source: str, key: str = "") -> Any:
    """Parses YAML. `source` names the text in errors, and `key` is its place in a config."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        _expect_modest_size(text)
        data = yaml.load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{source}{line}: {error.problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise ConfigError(f"{source}: {str(error).splitlines()[0]}") from None
    is_first_version = not key and isinstance(data, dict) and data.get("version") == 1
    is_argument = any(part in KEYWORD_ARGUMENTS for part in key.split("."))
    return _read_words(data, None if is_first_version else is_argument)


def write_yaml(data: Any) -> bytes:
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.Representer, yaml.default_flow_style = _Representer, False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, text)
    return text.getvalue()


def _read_words(value: Any, is_argument: bool | None) -> Any:
    """Turns each unquoted yes, no, on, off or None inside keyword arguments into its value.

    With `is_argument` None they all stay text, as the first release saved them.
    """
    if isinstance(value, _Word):
        return _WORDS[value] if is_argument else str(value)
    if isinstance(value, list):
        return [_read_words(each, is_argument) for each in value]
    if not isinstance(value, dict):
        return value
    read = {}
    for key, each in value.items():
        begins = is_argument is False and any(p in KEYWORD_ARGUMENTS for p in str(key).split("."))
        read[_read_words(key, None)] = _read_words(each, begins or is_argument)
    return read


def _expect_modest_size(text: str | bytes) -> None:
    """Refuses YAML that is too deep, or too large once its aliases are expanded."""
    anchors: dict[str, tuple[int, int]] = {}  # the values in each, and their depth
    opened: list[tuple[str | None, int]] = []  # each one's anchor, and the values before it
    depths, values = [0], 0  # the deepest that each open one has reached
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values))
            depths.append(len(opened))
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, before), deepest = opened.pop(), depths.pop()
            anchors[anchor or ""] = (values - before, deepest - len(opened))
            depths[-1] = max(depths[-1], deepest)
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ValueError(f"the alias *{event.anchor} stands inside what it refers to")
            size, depth = anchors.get(event.anchor, (1, 0))
            values, depths[-1] = values + size, max(depths[-1], len(opened) + depth)
        elif isinstance(event, events.ScalarEvent):
            values += 1
        if depths[-1] > MOST_DEPTH:
            raise ValueError(f"it nests more than {MOST_DEPTH} deep")
        if values > MOST_VALUES:
            raise ValueError(
                f"it holds more than {MOST_VALUES:,} values, with its aliases expanded"
            )
