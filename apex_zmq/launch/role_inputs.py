"""Passes the config, and classes from a script or notebook, to the child processes of `train`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from apex_zmq.processes.process_group import Files, ProcessGroup

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig

_DEFINITIONS = "APEX_INHERITANCE"
_CONFIG = "APEX_PLAN"


def pass_on(resolved: "ResolvedConfig", process_group: ProcessGroup) -> Files:
    """Returns in-memory files for the children, by the environment variables that name them."""
    from apex_zmq.envs.building import definitions

    defined = definitions.dump(resolved.config.env.id, resolved.config.own_names)
    return {
        _DEFINITIONS: process_group.memory_file(defined),
        _CONFIG: process_group.memory_file(json.dumps(resolved.as_data()).encode()),
    }


def inherit() -> None:
    """Loads the classes and functions that `train` has passed on, if it started this process."""
    if path := os.environ.pop(_DEFINITIONS, None):
        from apex_zmq.envs.building import definitions

        definitions.load(Path(path).read_bytes())


def inherited_config() -> "ResolvedConfig":
    from apex_zmq.resolve import ResolvedConfig

    return ResolvedConfig.of(json.loads(Path(os.environ[_CONFIG]).read_bytes()))
