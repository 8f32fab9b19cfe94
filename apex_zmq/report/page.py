"""A comparison as one HTML page, which loads nothing and runs no script."""

import jinja2

from apex_zmq.config.flat import as_text
from apex_zmq.monitoring.scores import read_curve
from apex_zmq.monitoring.text import number
from apex_zmq.report import curves, tables
from apex_zmq.report.comparison import Comparison

_TITLES = {
    "return": "Return in evaluation",
    "length": "Episode length in evaluation",
    "episode_return": "Return in training",
    "env_steps": "Environment steps taken",
    "wall_seconds": "Seconds taken",
}


def as_page(comparison: Comparison) -> str:
    drawn, sections = comparison.groups[: len(curves.COLORS)], {}
    for metric in dict.fromkeys([comparison.curve_metric, "episode_return"]):
        points = [[read_curve(run.folder, metric) for run in group.runs] for group in drawn]
        if any(map(any, points)):
            sections[_title(metric)] = [curves.draw(points, against) for against in curves.AXES]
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
        title=_title(comparison.metric),
        headings=tables.HEADINGS,
        colors=curves.COLORS,
        drawn=drawn,
        sections=sections,
    )


def _title(metric: str) -> str:
    return _TITLES.get(metric, f"{metric} in evaluation")
