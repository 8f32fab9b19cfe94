"""`plot`: runs' curves. Runs whose configs differ only in the seed share a line and a band."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.storage.provenance import read_provenance
from apex_zmq.storage.run_dir import RunDirectory

_POINTS = 2_000  # of one run
_MOST_LABELS = 12
_TITLES = {
    "episode_return": "Training: the latest 100 episodes",
    "eval_return": "Greedy evaluation",
}

Report = dict[str, Any]


class _Run(NamedTuple):
    name: str
    config: Config
    lines: list[Report]
    evaluations: list[Report]
    parent: Any  # the weights that it started from, if any

    def lines_for(self, field: str) -> list[Report]:
        """An evaluation stands at the step of its weights, where the run has recorded that."""
        return self.evaluations if field == "eval_return" and self.evaluations else self.lines


def plot(
    paths: Sequence[str], output: Path, against: str, fields: Sequence[str], actors: bool
) -> None:
    """Draws the curves `against` steps or time.

    With `actors`, each run also gets a panel of its actors.
    """
    runs, fields = _read(paths), fields or [*_TITLES]
    for field in fields:
        if (
            not any(_number(line, field) is not None for run in runs for line in run.lines)
            and field not in _TITLES
        ):
            raise ConfigError(f"--metric {field}: these runs have no such number")
    x_of = (
        (lambda line: line["env_steps"])
        if against == "steps"
        else lambda line: line["wall_seconds"]
    )
    count = len(fields) + len(runs) * actors
    rows, columns = -(-count // 2), min(count, 2)
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(4.6 * columns, 3.1 * rows), layout="constrained")
        panels = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
        for axes, field in zip(panels, fields, strict=False):
            _draw_groups(axes, _groups(runs), field, x_of)
        for axes, run in zip(panels[len(fields) :], runs, strict=False):
            _draw_actors(axes, run, x_of)
        for axes in panels:
            axes.set(xlabel="environment steps" if against == "steps" else "seconds", xlim=0)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
        try:
            figure.savefig(output, dpi=100)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot write {output}: {error}") from None


def _read(paths: Sequence[str]) -> list[_Run]:
    folders = [RunDirectory(path) for path in paths]
    shared = os.path.commonpath([folder.path.parent for folder in folders])
    runs = []
    for folder in folders:
        config, lines = folder.read_config(), folder.spread_reports(_POINTS)
        if not lines:
            raise ConfigError(f"{folder.path} has no metrics yet")
        evaluations = [{**line, "eval_return": line["mean"]} for line in read_evaluations(folder)]
        name, parent = str(folder.path.relative_to(shared)), read_provenance(folder).get("parent")
        runs.append(_Run(name, config, lines, evaluations, parent))
    return runs


def _groups(runs: list[_Run]) -> list[list[_Run]]:
    groups: dict[str, list[_Run]] = {}
    for run in runs:
        settings = run.config.model_dump_json(exclude={"version", "seed", "stop"})
        groups.setdefault(f"{settings} {run.parent}", []).append(run)
    return [*groups.values()]


def _draw_groups(
    axes: Axes, groups: list[list[_Run]], field: str, x_of: Callable[[Report], float]
) -> None:
    labels = []
    for number, group in enumerate(groups):
        points = (
            [(x_of(line), _number(line, field)) for line in run.lines_for(field)] for run in group
        )
        if not (curves := [curve for curve in map(_curve, points) if curve.size]):
            continue
        x, low, mean, high = band(curves)
        axes.plot(x, mean, color=f"C{number}", marker="o" if len(x) == 1 else "")
        axes.fill_between(x, low, high, color=f"C{number}", alpha=0.2, linewidth=0)
        labels.append(group[0].name + (f" and {len(group) - 1} more" if len(group) > 1 else ""))
    _finish(axes, _TITLES.get(field, field), labels)


def band(curves: list[np.ndarray]) -> np.ndarray:
    """Returns x, lowest, mean and highest of [2, N] curves.

    One that has ended keeps its last value.
    """
    x = np.unique(np.concatenate([curve[0] for curve in curves]))
    x = x[x >= max(curve[0, 0] for curve in curves)]
    values = np.stack([np.interp(x, *curve) for curve in curves])
    return np.stack([x, values.min(0), values.mean(0), values.max(0)])


def _draw_actors(axes: Axes, run: _Run, x_of: Callable[[Report], float]) -> None:
    scores: dict[str, list[tuple[float, float | None]]] = {}
    for line in run.lines:
        for actor in line["actors"]:
            scores.setdefault(actor["name"], []).append((x_of(line), actor["episode_return"]))
    for points in scores.values():
        axes.plot(*_curve(points), linewidth=1)
    _finish(axes, f"Each actor of {run.name}", [*scores])


def _finish(axes: Axes, title: str, labels: list[str]) -> None:
    axes.set_title(title)
    if 0 < len(labels) <= _MOST_LABELS:
        axes.legend(axes.lines, labels)


def _curve(points: Iterable[tuple[float, float | None]]) -> np.ndarray:
    return np.array([*{x: y for x, y in points if y is not None}.items()], float).reshape(-1, 2).T


def _number(line: Report, field: str) -> float | None:
    value = line.get(field, line.get("info", {}).get(field.removeprefix("info.")))
    return value if isinstance(value, int | float) else None
