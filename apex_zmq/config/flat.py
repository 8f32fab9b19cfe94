"""Settings as dotted keys, and as text that is safe to print."""

import json
from collections.abc import Mapping
from typing import Any

from apex_zmq.nests import leaves_with_paths

_WIDTH = 48  # of a value


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns each value that is no mapping under its dotted key, as in `env.kwargs.size`."""
    found = leaves_with_paths(data, lambda x: x.items() if isinstance(x, Mapping) else None)
    return {prefix + ".".join(map(str, path)): value for path, value in found}


def as_text(value: Any) -> str:
    """Returns printable text as it is, and anything else as JSON, which escapes control codes."""
    if isinstance(value, str) and value and value.isprintable():
        return value
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def as_assignments(settings: Mapping[str, Any], *, exact: bool = False) -> str:
    """Returns `KEY=VALUE` for each setting. Unless `exact`, values are rounded and cut short."""
    if exact:
        return " ".join(f"{as_text(key)}={as_text(value)}" for key, value in settings.items())
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in settings.items()}
    texts = {key: as_text(value) for key, value in rounded.items()}
    short = {k: t if len(t) <= _WIDTH else f"{t[: _WIDTH - 3]}..." for k, t in texts.items()}
    return as_assignments(short, exact=True)
