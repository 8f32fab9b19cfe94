"""Writes each report to JSON Lines and to TensorBoard."""

import json
from collections.abc import Iterator
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from apex_zmq.run_dir import RunDirectory

_CURVES = {
    "actors": ("episode_return", "policy_lag"),
    "roles": ("work_share", "wait_share", "cpu_share"),
}


class MetricsWriter:
    def __init__(self, run_dir: RunDirectory) -> None:
        self._lines = run_dir.metrics.open("a", buffering=1, encoding="utf-8")
        self._board: Any = SummaryWriter(run_dir.tensorboard, max_queue=10_000, flush_secs=5)

    def write(self, report: dict[str, Any]) -> None:
        self._lines.write(json.dumps(report, allow_nan=False) + "\n")
        for tag, value in _scalars(report):
            if isinstance(value, int | float):
                self._board.add_scalar(tag, value, report["env_steps"])

    def close(self) -> None:
        self._lines.close()
        self._board.close()


def _scalars(report: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in report.items():
        if name != "version":
            yield f"run/{name}", value
    for group, fields in _CURVES.items():
        for member in report[group]:
            for field in fields:
                yield f"{group}_{field}/{member['name']}", member[field]
