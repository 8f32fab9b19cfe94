"""Hands a script's or a notebook's definitions to its roles."""

import os
from pathlib import Path

from apex_zmq.config.schema import Config

VARIABLE = "APEX_INHERITANCE"


def bequeath(config: Config, path: Path) -> dict[str, str]:
    """Returns the variables that a child needs."""
    from apex_zmq.envs import definitions

    path.write_bytes(definitions.dump(config.env.id, config.own_names))
    return {VARIABLE: str(path)}


def inherit() -> None:
    if path := os.environ.pop(VARIABLE, None):
        from apex_zmq.envs import definitions

        definitions.load(Path(path).read_bytes())
