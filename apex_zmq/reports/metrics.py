"""Writes each report to JSON Lines, TensorBoard and any W&B project. A failure stops nothing."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from apex_zmq.config.schema import Config
from apex_zmq.reports.weights_and_biases import WandbLogger
from apex_zmq.run_dir import RunDirectory

log = logging.getLogger(__name__)

_CURVES = {
    "actors": ("episode_return", "policy_lag"),
    "roles": ("work_share", "wait_share", "cpu_share"),
}

Report = dict[str, Any]


class MetricsWriter:
    def __init__(self, config: Config, run_dir: RunDirectory, lineage: str) -> None:
        self._wandb = WandbLogger(config, run_dir, lineage) if config.wandb.project else None
        self._lines = _Appender(run_dir.metrics)
        # TensorBoard reads a folder's files in the order of their names.
        events = run_dir.tensorboard / f"events.out.tfevents.{time.time_ns()}"
        self._events: Any = RecordWriter(_Appender(events))
        self._writers: dict[str, Callable[[Report], None]] = {
            str(run_dir.metrics): self._write_line,
            str(run_dir.tensorboard): self._write_event,
        }
        self._failing: set[str] = set()

    def close(self, *, patiently: bool) -> None:
        if self._wandb:
            self._wandb.close(patiently=patiently)

    def write(self, report: Report) -> None:
        if self._wandb:
            self._wandb.log(dict(scalars(report)))
        for name, writer in self._writers.items():
            try:
                writer(report)
                self._failing.discard(name)
            except Exception as error:
                if name not in self._failing:
                    log.warning("cannot log to %s, and training goes on: %s", name, error)
                self._failing.add(name)

    def _write_line(self, report: Report) -> None:
        self._lines.write(json.dumps(report, allow_nan=False).encode() + b"\n")

    def _write_event(self, report: Report) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars(report)]
        event = Event(wall_time=time.time(), step=report["env_steps"], summary={"value": values})
        self._events.write(event.SerializeToString())


class _Appender:
    """Adds all of a record or none of it, so that a full disk leaves no torn one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, record: bytes) -> None:
        self._path.parent.mkdir(exist_ok=True)
        size = self._path.stat().st_size if self._path.exists() else 0
        try:
            with self._path.open("ab") as file:
                file.write(record)
        except OSError:
            os.truncate(self._path, size)
            raise


def scalars(report: Report) -> Iterator[tuple[str, float]]:
    """Each number that makes a curve, with its tag."""
    tagged = {f"run/{name}": value for name, value in report.items() if name != "version"}
    tagged |= {f"info/{name}": value for name, value in report["info"].items()}
    for group, fields in _CURVES.items():
        for member in report[group]:
            tagged |= {f"{group}_{field}/{member['name']}": member[field] for field in fields}
    return ((tag, value) for tag, value in tagged.items() if isinstance(value, int | float))
