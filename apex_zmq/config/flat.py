"""Settings as dotted keys, and as text that is safe to print."""

import json
from collections.abc import Mapping
from typing import Any

_WIDTH = 48  # of a value


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns each value that is no mapping under its dotted key, as in `env.kwargs.size`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        is_nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
    return flat


def as_text(value: Any) -> str:
    """Returns plain text as it is, and anything else as JSON, which escapes control characters."""
    if isinstance(value, str) and value and value.isprintable():
        return value
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def as_assignments(settings: Mapping[str, Any], *, exact: bool = False) -> str:
    """Returns `KEY=VALUE` for each setting, with floats rounded and long values cut short."""
    if exact:
        return " ".join(f"{as_text(key)}={as_text(value)}" for key, value in settings.items())
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in settings.items()}
    texts = {key: as_text(value) for key, value in rounded.items()}
    short = {k: t if len(t) <= _WIDTH else f"{t[: _WIDTH - 3]}..." for k, t in texts.items()}
    return as_assignments(short, exact=True)
