"""References to environment variables in keyword arguments, written as `${NAME}`.

A config holds only the reference, wherever it goes. The variable is read at the last moment, by the
process that calls the user's code.
"""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from apex_zmq.config.yaml_text import KEYWORD_ARGUMENTS
from apex_zmq.errors import ConfigError
from apex_zmq.nests import Path, map_leaves, map_with_paths, walk

ALLOWED = "APEX_ALLOW_VARIABLES"  # lists those that a config from elsewhere may read
STAND_IN = "APEX_SECRET_"  # begins the name of each that stands in for a literal secret

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")  # a second $ makes it plain text
_LEAST_CONCEALED = 6  # characters; a shorter value would be found all over a message

_values_read: dict[str, str] = {}


def expand(kwargs: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns `kwargs` with each `${NAME}` replaced by its value. Errors name the config `key`."""

    def read(match: re.Match[str]) -> str:
        is_plain, name = match.groups()
        if is_plain:
            return match[0][1:]
        if name not in os.environ:
            advice = f"export {name} on this host"
            if name.startswith(STAND_IN):
                advice = f"it stands for a secret that checkpoints leave out, so {advice}"
            raise ConfigError(f"{key}: the variable {name} is not set; {advice}")
        _values_read[name] = os.environ[name]
        return _values_read[name]

    return dict(map_leaves(lambda text: _REFERENCE.sub(read, text), kwargs, str))


def conceal(message: str) -> str:
    """Replaces each variable's value in an error's message by its `${NAME}`."""
    for name, value in sorted(_values_read.items(), key=lambda item: -len(item[1])):
        if len(value) >= _LEAST_CONCEALED:
            for spelling in (value, repr(value)[1:-1]):
                message = message.replace(spelling, f"${{{name}}}")
    return message


def has_reference(text: str) -> bool:
    return any(not is_plain for is_plain, _ in _REFERENCE.findall(text))


def variables_in(data: Any) -> set[str]:
    """Returns the variables to which the plain data of a config, or of a part of one, refers."""
    texts = (value for path, value in walk(data) if _is_argument(path, value))
    found = (pair for text in texts for pair in _REFERENCE.findall(text))
    return {name for is_plain, name in found if not is_plain}


def escape_references(data: Any) -> Any:
    """Returns a config from before references existed, with each `${NAME}` kept as plain text."""

    def escape(path: Path, value: Any) -> Any:
        return _REFERENCE.sub(r"$\g<0>", value) if _is_argument(path, value) else value

    return map_with_paths(escape, data)


def allowed_variables() -> set[str]:
    return {*os.environ.get(ALLOWED, "").replace(",", " ").split()}


def expect_consent(variables: Collection[str], source: str, remedy: str) -> None:
    """Raises ConfigError for variables not in APEX_ALLOW_VARIABLES, as `source` could leak them."""
    if unasked := sorted({*variables} - allowed_variables()):
        stands_in = any(name.startswith(STAND_IN) for name in unasked)
        note = f" {STAND_IN}... stands for a secret that checkpoints leave out." * stands_in
        raise ConfigError(
            f"{source} refers to the variable {', '.join(unasked)}, which is not read unasked."
            f"{note} {remedy}, or set {ALLOWED}={','.join(unasked)}"
        )


def _is_argument(path: Path, value: Any) -> bool:
    """Returns whether a config's value at this path is a text among keyword arguments."""
    return isinstance(value, str) and any(key in KEYWORD_ARGUMENTS for key in path)
