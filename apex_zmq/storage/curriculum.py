"""Keeps the environment arguments that a callback has chosen in a run's curriculum.json."""

import json
from collections.abc import Mapping
from typing import Any

from apex_zmq.config.variables import escape_references
from apex_zmq.errors import ConfigError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically

VERSION = 2  # in version 1, ${NAME} was plain text


def write_chosen(run_dir: RunDirectory, kwargs: Mapping[str, Any]) -> None:
    text = json.dumps({"version": VERSION, "kwargs": kwargs}, indent=2)
    write_atomically(run_dir.curriculum, text.encode() + b"\n")


def read_chosen(run_dir: RunDirectory) -> dict[str, Any]:
    try:
        record = json.loads(run_dir.curriculum.read_bytes())
        return dict((escape_references(record) if record["version"] == 1 else record)["kwargs"])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{run_dir.curriculum}: cannot be read ({error!r})") from None
