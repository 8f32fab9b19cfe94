"""Writes reports and evaluations to JSON Lines, TensorBoard and W&B. No failure ends a run."""

import json
import logging
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from apex_zmq.config.schema import Config
from apex_zmq.monitoring.weights_and_biases import WandbLogger
from apex_zmq.storage.run_dir import VERSION, RunDirectory
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)

_CURVES = {
    "actors": ("episode_return", "policy_lag"),
    "roles": ("work_share", "wait_share", "cpu_share"),
}

Report = dict[str, Any]


class MetricsWriter:
    def __init__(self, config: Config, run_dir: RunDirectory, lineage: str) -> None:
        self._wandb = WandbLogger(config, run_dir, lineage) if config.wandb.project else None
        self._run_dir = run_dir
        # TensorBoard reads a folder's files in the order of their names.
        events = run_dir.tensorboard / f"events.out.tfevents.{time.time_ns()}"
        self._events: Any = RecordWriter(_Appender(events))
        self._failing: set[Path] = set()

    def close(self, *, patiently: bool) -> None:
        if self._wandb:
            self._wandb.close(patiently=patiently)

    def write(self, report: Report) -> None:
        self._write(self._run_dir.metrics, report, dict(scalars(report)))

    def write_evaluation(self, scores: Scores, parameters: Parameters) -> None:
        """Writes an evaluation at the step of its weights, however much later it was finished."""
        line = {
            "version": VERSION,
            "env_steps": parameters.env_steps,
            "updates": parameters.version,
            "wall_seconds": parameters.wall_seconds,
            "mean": scores.mean,
            **scores.model_dump(exclude={"task"}),
        }
        numbers = {
            "env_steps": parameters.env_steps,
            "mean": scores.mean,
            "length": statistics.fmean(scores.lengths),
        }
        numbers |= {f"info/{name}": value for name, value in scores.info.items()}
        curves = {} if scores.cut_short else {f"evaluation/{k}": v for k, v in numbers.items()}
        self._write(self._run_dir.evaluations, line, curves)

    def _write(self, path: Path, line: Report, curves: dict[str, float]) -> None:
        if self._wandb and curves:
            self._wandb.log(curves)
        with self._going_on(path):
            _Appender(path).write(json.dumps(line, allow_nan=False).encode() + b"\n")
        with self._going_on(self._run_dir.tensorboard):
            values = [{"tag": tag, "simple_value": value} for tag, value in curves.items()]
            event = Event(wall_time=time.time(), step=line["env_steps"], summary={"value": values})
            self._events.write(event.SerializeToString())

    @contextmanager
    def _going_on(self, path: Path) -> Iterator[None]:
        try:
            yield
            self._failing.discard(path)
        except Exception as error:
            if path not in self._failing:
                log.warning("cannot log to %s, and training goes on: %s", path, error)
            self._failing.add(path)


class _Appender:
    """Appends a whole record or nothing, so that a full disk leaves no partial record."""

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
    """Yields each number of a line of metrics that is plotted, with its TensorBoard tag."""
    tagged = {f"run/{name}": value for name, value in report.items() if name != "version"}
    tagged |= {f"info/{name}": value for name, value in report["info"].items()}
    tagged |= {f"curriculum/{name}": value for name, value in report.get("curriculum", {}).items()}
    for table, fields in _CURVES.items():
        for member in report[table]:
            tagged |= {f"{table}_{field}/{member['name']}": member[field] for field in fields}
    return ((tag, value) for tag, value in tagged.items() if isinstance(value, int | float))
