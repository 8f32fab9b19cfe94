"""The screen of `status --watch`."""

import datetime
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from apex_zmq.display.curve import draw
from apex_zmq.display.text import number

_LABEL = 9  # columns beside the curve
_STATES = {"running": "bold green", "ended": "bold"}

Fields = dict[str, Any]


def live_view(status: Fields, width: int, height: int) -> Group:
    """Returns a view of a run that fits the terminal, by shrinking the curve and the table."""
    top = [_heading(status), *_rates(status), _fill(status)]
    if info := status.get("info"):
        top.append(_line("  ".join(f"{name} {number(value)}" for name, value in info.items())))
    bottom = _alerts(status)
    room = height - len(top) - len(bottom) - 3
    rows = _table_rows(status)
    curve_height = max(3, min(12, room - len(rows) - 1))
    return Group(
        *top,
        Text(),
        *_curve(status, width, curve_height),
        _table(rows, max(1, room - curve_height - 1)),
        *bottom,
    )


def _line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _heading(status: Fields) -> Text:
    state = status["state"] + (f" by {status['stop_reason']}" if status["state"] == "ended" else "")
    elapsed = datetime.timedelta(seconds=round(status["wall_seconds"]))
    style = _STATES.get(status["state"], "bold red")
    return _line((state, style), f"  {elapsed}  ", (status.get("title", ""), "bold"))


def _rates(status: Fields) -> list[Text]:
    def counted(name: str, total: str, rate: str) -> str:
        return f"{name} {status[total]:,} ({status[rate]:,.0f}/s)"

    training, greedy = ((number(status[k]), "bold cyan") for k in ("episode_return", "eval_return"))
    more = f"   random {number(status.get('random_return'))}"
    more += f"   episodes {status['episodes']:,}   loss {number(status['loss'])}"
    steps = counted("steps", "env_steps", "steps_per_second")
    updates = counted("updates", "updates", "updates_per_second")
    return [
        _line("return ", training, "   evaluation ", greedy, more),
        _line(f"{steps}   {updates}   dropped {status['steps_dropped']:,}"),
    ]


def _fill(status: Fields) -> Text:
    size, capacity = status["replay_size"], status.get("replay_capacity")
    if not capacity:
        return _line(f"replay {size:,}")
    full = round(20 * min(1, size / capacity))
    return _line(
        "replay ", ("█" * full, "blue"), ("░" * (20 - full), "dim"), f" {size:,} of {capacity:,}"
    )


def _curve(status: Fields, width: int, height: int) -> list[Text]:
    if len(points := status["curve"]) < 2:
        return [_line(("too few episodes for a curve yet", "dim")), *[Text()] * height]
    columns = max(10, width - _LABEL - 1)
    rows, low, high = draw(points, columns, height)
    labels = [number(high), *[""] * (height - 2), number(low)]
    lines = [
        _line(f"{label:>{_LABEL - 1}} ", (row, "cyan"))
        for label, row in zip(labels, rows, strict=True)
    ]
    first, last = f"{points[0][0]:,}", f"{points[-1][0]:,} steps"
    return [*lines, _line(" " * _LABEL, (first + last.rjust(columns - len(first)), "dim"))]


def _table_rows(status: Fields) -> list[Fields]:
    """Returns the table's rows: the living processes, or else the actors as last reported."""
    actors = {actor["name"]: actor for actor in status["actors"]}
    roles = [{**actors.get(role["name"], {}), **role} for role in status["roles"]]
    roles.sort(key=lambda role: (role["role"] == "actor", len(role["name"]), role["name"]))
    return roles or [*actors.values()]


def _table(rows: list[Fields], room: int) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim", expand=True)
    for name in ("role", "host", "steps", "return", "lag", "busy"):
        justify: Any = "left" if name in ("role", "host") else "right"
        table.add_column(name, justify=justify, no_wrap=True, max_width=12)
    table.add_column("waiting for", no_wrap=True, ratio=1)
    shown = rows if len(rows) <= room else rows[: room - 1]
    for row in shown:
        scores = (
            number(row[key]) if key in row else ""
            for key in ("env_steps", "episode_return", "policy_lag")
        )
        busy = f"{row['work_share']:.0%}" if "work_share" in row else ""
        table.add_row(
            *map(Text, (row["name"], row["host"], *scores, busy, row.get("waiting_for") or ""))
        )
    if len(shown) < len(rows):
        table.add_row(Text(f"{len(rows) - len(shown)} more", "dim"))
    return table


def _alerts(status: Fields) -> list[Text]:
    lines = []
    if dead := status.get("dead"):
        names = ", ".join(f"{role['name']} on {role['host']}" for role in dead)
        lines.append(_line((f"dead: {names}", "bold red")))
    if faults := status.get("env_faults"):
        lines.append(_line((f"{faults:,} faults: {status['latest_fault'] or ''}", "yellow")))
    lines += [_line((warning, "yellow")) for warning in status.get("warnings", ())]
    if trouble := status.get("trouble"):
        lines.append(_line((trouble, "bold red")))
    if status["bottleneck"]:
        lines.append(_line(("bottleneck: ", "bold yellow"), status["bottleneck"]))
    return lines
