"""Reads a run's evaluations.jsonl."""

import json
from contextlib import suppress
from typing import Any

from apex_zmq.storage.run_dir import RunDirectory


def read_evaluations(run_dir: RunDirectory) -> list[dict[str, Any]]:
    """Returns the evaluations that were not cut short, oldest first. An old run has no file."""
    if not run_dir.evaluations.exists():
        return []
    found = []
    for line in run_dir.evaluations.read_bytes().splitlines():
        with suppress(ValueError):  # a power cut can leave anything in the last lines
            found.append(json.loads(line))
    return [evaluation for evaluation in found if not evaluation["cut_short"]]
