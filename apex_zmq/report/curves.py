"""Draws each group's curve, the IQM over its runs with a bootstrap band, as SVG."""

import io

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from apex_zmq.monitoring.scores import Point
from apex_zmq.report.intervals import interval, iqm

# Those of Okabe and Ito, which colour-blind readers can tell apart, with grey for their yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
AXES = {"env_steps": "Environment steps", "wall_seconds": "Seconds"}

_POINTS = 80
_STYLE = {"svg.fonttype": "none", "font.size": 10, "svg.hashsalt": "apex-zmq"}


def align(curves: list[list[Point]], against: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns common [P] positions, and the [runs, P] values there.

    They begin once every run has a value. A run that has ended keeps its last one.
    """
    pairs = [np.array(sorted((getattr(p, against), p.value) for p in curve)) for curve in curves]
    x = np.linspace(max(each[0, 0] for each in pairs), max(each[-1, 0] for each in pairs), _POINTS)
    return x, np.array([np.interp(x, *each.T) for each in pairs])


def draw(groups: list[list[list[Point]]], against: str) -> str:
    """Returns an `svg` element for the curves of each group's runs.

    It holds no text of a user's.
    """
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 3.3), layout="constrained")
        axes = figure.add_subplot()
        for color, curves in zip(COLORS, groups, strict=False):
            if not any(curves):
                continue
            x, values = align([curve for curve in curves if curve], against)
            axes.plot(x, iqm(values), color=color, marker="o" if x[0] == x[-1] else "")
            if (bounds := interval(values, resamples=1_000)) is not None:
                axes.fill_between(x, *bounds, color=color, alpha=0.18, linewidth=0)
        axes.set(xlabel=AXES[against], xlim=0)
        if against == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
