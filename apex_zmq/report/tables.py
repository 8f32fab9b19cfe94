"""A comparison as JSON, as CSV, and as a table for the terminal."""

import csv
import io
from typing import Any

from rich.table import Table
from rich.text import Text

from apex_zmq.config.flat import as_text
from apex_zmq.monitoring.text import number
from apex_zmq.report.comparison import Comparison, Group
from apex_zmq.report.intervals import CONFIDENCE

VERSION = 1
HEADINGS = ("Runs", "Mean", "IQM", f"{CONFIDENCE:.0%} interval of the IQM")


def as_data(comparison: Comparison) -> dict[str, Any]:
    groups = [
        {
            **vars(group),
            "runs": [run.name for run in group.runs],
            "seeds": [run.config.seed for run in group.runs],
        }
        for group in comparison.groups
    ]
    metric, notes = comparison.metric, comparison.notes
    return {"version": VERSION, "metric": metric, "groups": groups, "notes": notes}


def as_csv(comparison: Comparison) -> str:
    numbers = ("runs", "mean", "iqm", "iqm_low", "iqm_high", "mean_low", "mean_high")
    rows: list[list[Any]] = [[*comparison.groups[0].settings, "metric", *numbers]]
    for group in comparison.groups:
        bounds = [*(group.interval or (None, None)), *(group.mean_interval or (None, None))]
        scores = [len(group.runs), group.mean, group.iqm, *bounds]
        rows.append([*group.settings.values(), comparison.metric, *scores])
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def as_table(comparison: Comparison) -> Table:
    table = Table(title=Text(as_text(comparison.metric)), title_justify="left", box=None)
    table.add_column("Group", overflow="fold")
    for heading in HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for group in comparison.groups:
        table.add_row(*map(Text, (group.label, *figures(group))))
    return table


def figures(group: Group) -> list[str]:
    """Returns the group's cells under `HEADINGS`."""
    runs = f"{len(group.runs)}" + f" of {len(group.runs) + len(group.left_out)}" * bool(
        group.left_out
    )
    bounds = " to ".join(map(number, group.interval or (None,)))
    return [runs, number(group.mean), number(group.iqm), bounds]


def _cell(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
