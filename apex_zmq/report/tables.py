"""Shows a comparison as JSON, as CSV, or as a table for the terminal."""

import csv
import io
from typing import Any

from rich.table import Table
from rich.text import Text

from apex_zmq.config.flat import as_text
from apex_zmq.display.text import number
from apex_zmq.report.comparison import Comparison, RunGroup
from apex_zmq.report.intervals import CONFIDENCE

VERSION = 1
HEADINGS = ("Runs", "Mean", "IQM", f"{CONFIDENCE:.0%} interval of the IQM", "Random")


def as_data(comparison: Comparison) -> dict[str, Any]:
    groups = [
        {
            **{field: value for field, value in vars(group).items() if field != "standing"},
            "runs": [run.name for run in group.runs],
            "seeds": [run.config.seed for run in group.runs],
        }
        for group in comparison.groups
    ]
    metric = {"metric": comparison.metric.name, "minimize": comparison.metric.minimize}
    return {"version": VERSION, **metric, "groups": groups, "notes": comparison.notes}


def as_csv(comparison: Comparison) -> str:
    numbers = ("runs", "mean", "iqm", "iqm_low", "iqm_high", "mean_low", "mean_high", "missed")
    rows: list[list[Any]] = [[*comparison.groups[0].settings, "metric", *numbers]]
    for group in comparison.groups:
        bounds = [*(group.interval or (None, None)), *(group.mean_interval or (None, None))]
        scores = [len(group.runs), group.mean, group.iqm, *bounds, len(group.missed)]
        rows.append([*group.settings.values(), comparison.metric.name, *scores])
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def as_table(comparison: Comparison) -> Table:
    title = as_text(comparison.metric.name) + order_note(comparison)
    table = Table(title=Text(title), title_justify="left", box=None)
    table.add_column("Group", overflow="fold")
    for heading in HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for group in comparison.groups:
        table.add_row(*map(Text, (group.label, *figures(group))))
    return table


def order_note(comparison: Comparison) -> str:
    return ", lowest first" if comparison.metric.minimize else ""


def figures(group: RunGroup) -> list[str]:
    """Returns the texts of a group's table row: its number of runs, mean, IQM and interval."""
    runs = str(len(group.runs))
    if group.left_out:
        runs += f" of {len(group.runs) + len(group.left_out)}"
    if group.missed:
        runs += f", {len(group.missed)} missed"
    bounds = " to ".join(map(number, group.interval or (None,)))
    return [runs, number(group.mean), number(group.iqm), bounds, number(group.random_return)]


def _cell(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
