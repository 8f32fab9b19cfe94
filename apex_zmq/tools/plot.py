"""`plot`: draws runs' curves. The repeats of one experiment share a line and a band."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from apex_zmq.errors import ConfigError
from apex_zmq.monitoring.curves import as_curve, draw_experiments, label_axes
from apex_zmq.monitoring.ranking import RETURN_FIELD
from apex_zmq.monitoring.runs import Run, group_by_settings
from apex_zmq.monitoring.scores import read_curve
from apex_zmq.storage.run_dir import RunDirectory

_POINTS = 2_000  # of one run
_MOST_LABELS = 12
_TITLES = {"episode_return": "Training: the latest 100 episodes", RETURN_FIELD: "Greedy evaluation"}


def plot(
    paths: Sequence[str], output: Path, against: str, fields: Sequence[str], actors: bool
) -> None:
    """Draws a panel for each field of the metrics, `against` "steps" or "time".

    With `actors`, each run also gets a panel with the returns of each of its actors.
    """
    experiments = group_by_settings(_read_runs(paths), Run.settings)
    runs = [run for repeats in experiments for run in repeats]
    fields = fields or [*_TITLES]
    x_field = "env_steps" if against == "steps" else "wall_seconds"
    count = len(fields) + (len(runs) if actors else 0)
    rows, columns = math.ceil(count / 2), min(count, 2)
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(4.6 * columns, 3.1 * rows), layout="constrained")
        panels = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
        for axes, field in zip(panels, fields, strict=False):
            _draw_field(axes, experiments, field, x_field)
        for axes, run in zip(panels[len(fields) :], runs, strict=False):
            _draw_actors(axes, run, x_field)
        try:
            figure.savefig(output, dpi=100)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot write {output}: {error}") from None


def _read_runs(paths: Sequence[str]) -> list[Run]:
    folders = [RunDirectory(path).path for path in paths]
    shared = os.path.commonpath([folder.parent for folder in folders])
    runs = [Run.read(folder, str(folder.relative_to(shared))) for folder in folders]
    for run in runs:
        if not run.folder.spread_reports(1):
            raise ConfigError(f"{run.folder.path} has no metrics yet")
    return runs


def _draw_field(axes: Axes, experiments: list[list[Run]], field: str, x_field: str) -> None:
    curves, labels = {}, {}
    for number, (first, *others) in enumerate(experiments):
        color = f"C{number}"
        curves[color] = [_read_field(run, field, x_field) for run in (first, *others)]
        labels[color] = f"{first.name} and {len(others)} more" if others else first.name
    lines = draw_experiments(axes, curves, _mean_and_range, _POINTS, scale_to_bands=True)
    if not lines and field not in _TITLES:
        raise ConfigError(f"--metric {field}: these runs have no such number")
    legend = [(line, labels[color]) for color, line in lines.items()]
    _finish(axes, _TITLES.get(field, field), legend, x_field)


def _draw_actors(axes: Axes, run: Run, x_field: str) -> None:
    returns: dict[str, list[tuple[float, float | None]]] = {}
    for report in run.folder.spread_reports(_POINTS):
        for actor in report["actors"]:
            returns.setdefault(actor["name"], []).append((report[x_field], actor["episode_return"]))
    legend = [(axes.plot(*as_curve(each), linewidth=1)[0], name) for name, each in returns.items()]
    _finish(axes, f"Each actor of {run.name}", legend, x_field)


def _finish(axes: Axes, title: str, legend: list[tuple[Line2D, str]], x_field: str) -> None:
    axes.set_title(title)
    label_axes(axes, x_field)
    if 0 < len(legend) <= _MOST_LABELS:
        axes.legend(*zip(*legend, strict=True))


def _read_field(run: Run, field: str, x_field: str) -> np.ndarray:
    if field == RETURN_FIELD:  # an evaluation is drawn at the step of the weights that it scored
        return as_curve((getattr(p, x_field), p.value) for p in read_curve(run.folder, "return"))
    reports = run.folder.spread_reports(_POINTS)
    return as_curve((report[x_field], _number(report, field)) for report in reports)


def _number(report: dict[str, Any], field: str) -> float | None:
    value = report.get(field, report.get("info", {}).get(field.removeprefix("info.")))
    return value if isinstance(value, int | float) else None


def _mean_and_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(0), np.array([values.min(0), values.max(0)])
