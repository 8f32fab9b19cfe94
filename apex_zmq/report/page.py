"""Shows a comparison as one HTML page, which loads nothing and runs no script."""

import io
from functools import partial

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure

from apex_zmq.config.flat import as_text
from apex_zmq.display.text import number
from apex_zmq.monitoring.curves import X_LABELS, as_curve, draw_experiments, label_axes
from apex_zmq.monitoring.scores import Point, read_curve
from apex_zmq.report import tables
from apex_zmq.report.comparison import Comparison
from apex_zmq.report.intervals import IQM, estimate

# Okabe and Ito's palette, which colour-blind readers can tell apart, with grey for its yellow.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
_POINTS = 80
_TITLES = {
    "return": "Return in evaluation",
    "length": "Episode length in evaluation",
    "episode_return": "Return in training",
    "env_steps": "Environment steps taken",
    "wall_seconds": "Seconds taken",
}


def as_page(comparison: Comparison) -> str:
    drawn = comparison.groups[: len(_COLORS)]
    sections = {}
    for metric in dict.fromkeys([comparison.curve_metric, "episode_return"]):
        points = [[read_curve(run.folder, metric) for run in group.runs] for group in drawn]
        if any(map(any, points)):
            sections[_title(metric)] = [_draw(points, x_field) for x_field in X_LABELS]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("apex_zmq.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"text": as_text, "number": number, "figures": tables.figures}
    return templates.get_template("page.html").render(
        comparison=comparison,
        title=_title(comparison.metric.name) + tables.order_note(comparison),
        headings=tables.HEADINGS,
        colors=_COLORS,
        drawn=drawn,
        sections=sections,
    )


def _draw(groups: list[list[list[Point]]], x_field: str) -> str:
    """Returns an `svg` element with each group's IQM and its confidence band.

    The page does not escape the element, so it must hold no text that a user wrote.
    """
    curves = {
        color: [as_curve((getattr(p, x_field), p.value) for p in points) for points in runs]
        for color, runs in zip(_COLORS, groups, strict=False)
    }
    with rc_context({"svg.fonttype": "none", "font.size": 10, "svg.hashsalt": "apex-zmq"}):
        figure = Figure(figsize=(5.2, 3.3), layout="constrained")
        axes = figure.add_subplot()
        # The lines alone set the scale, since the wide band of a few runs would flatten them.
        summarize = partial(estimate, cut_share=IQM)
        draw_experiments(axes, curves, summarize, _POINTS, scale_to_bands=False)
        label_axes(axes, x_field)
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _title(metric: str) -> str:
    return _TITLES.get(metric, f"{metric} in evaluation")
