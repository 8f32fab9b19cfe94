"""Reads a run's evaluations.jsonl."""

import json
from contextlib import suppress
from typing import Any

from apex_zmq.storage.run_dir import RunDirectory


def read_evaluations(run_dir: RunDirectory) -> list[dict[str, Any]]:
    """Returns the whole evaluations, oldest first. A run of the first release has none."""
    found = []
    for line in (
        run_dir.evaluations.read_bytes().splitlines() if run_dir.evaluations.exists() else ()
    ):
        with suppress(ValueError):  # a power cut can leave anything in the last ones
            found.append(json.loads(line))
    return [evaluation for evaluation in found if not evaluation["cut_short"]]
