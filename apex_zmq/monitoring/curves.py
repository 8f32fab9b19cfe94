"""Draws the repeats of each experiment as one line with a band, for `plot` and `report`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

X_LABELS = {"env_steps": "environment steps", "wall_seconds": "seconds"}

# It turns [runs, P] values into a [P] line, and the [2, P] bounds of a band or None.
Summarize = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Aligned(NamedTuple):
    x: np.ndarray  # [P] positions, none of them before a run's first value or after its last
    values: np.ndarray  # [runs, P]
    rests: list[np.ndarray]  # [2, N] for each run that goes on beyond those positions


def as_curve(points: Iterable[tuple[float, float | None]]) -> np.ndarray:
    """Returns a [2, N] array of the points that have a value, with the last one at each x."""
    return np.array([*{x: y for x, y in points if y is not None}.items()], float).reshape(-1, 2).T


def draw_experiments(
    axes: Axes,
    experiments: dict[str, list[np.ndarray]],
    summarize: Summarize,
    most_points: int,
    *,
    scale_to_bands: bool,
) -> dict[str, Line2D]:
    """Draws the curves of the runs that are listed under each colour. Returns each colour's line.

    Thin lines show the runs that go on after the first of their experiment has ended.
    """
    lines, bands = {}, []
    for color, curves in experiments.items():
        if not (curves := [curve for curve in curves if curve.size]):
            continue
        x, values, rests = align(curves, most_points)
        centre, bounds = summarize(values)
        (lines[color],) = axes.plot(x, centre, color=color, marker="o" if len(x) == 1 else "")
        if bounds is not None and len(x):
            bands.append((x, bounds, color))
        for rest in rests:
            axes.plot(*rest, color=color, linewidth=0.6, marker="." if rest.shape[1] == 1 else "")
    if not scale_to_bands:
        axes.set_ylim(axes.get_ylim())
    for x, bounds, color in bands:
        axes.fill_between(x, *bounds, color=color, alpha=0.2, linewidth=0)
    return lines


def label_axes(axes: Axes, x_field: str) -> None:
    axes.set(xlabel=X_LABELS[x_field], xlim=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def align(curves: Sequence[np.ndarray], most_points: int) -> Aligned:
    """Interpolates the runs' [2, N] curves at the same positions.

    The positions end where the first run ends. To extend that run would show values that were never
    measured, and to leave it out would let the slower runs stand for the whole experiment.
    """
    curves = [curve[:, curve[0].argsort(kind="stable")] for curve in curves]
    first, last = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    x = np.unique(np.concatenate([curve[0] for curve in curves]))
    x = x[(first <= x) & (x <= last)]
    if len(x) > most_points:
        x = np.linspace(first, last, most_points)
    values = np.array([np.interp(x, *curve) for curve in curves])
    if not len(x):
        return Aligned(x, values, curves)
    rests = [
        np.column_stack([(last, row[-1]), curve[:, curve[0] > last]])
        for curve, row in zip(curves, values, strict=True)
        if curve[0, -1] > last
    ]
    return Aligned(x, values, rests)
