"""Where a run came from, in its directory's provenance.json."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically

VERSION = 1


def write_provenance(run_dir: RunDirectory, initial: Path | None, given: Checkpoint | None) -> None:
    """Writes the file. `given` is the checkpoint that `--init-from` found at `initial`."""
    parent = given and {
        "path": str(initial),
        "checkpoint": given.name,
        "updates": given.counters["updates"],
    }
    text = json.dumps({"version": VERSION, "parent": parent}, indent=2)
    with suppress(OSError):  # the first checkpoint will name a full disk
        write_atomically(run_dir.provenance, text.encode() + b"\n")


def read_provenance(run_dir: RunDirectory) -> dict[str, Any]:
    """Reads the file. A run of the first release has none."""
    return json.loads(run_dir.provenance.read_bytes()) if run_dir.provenance.exists() else {}
