"""Formats a run's metrics and status as text for a terminal."""

from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from apex_zmq.config.environment import UNWRAPPED_RETURN

_TOTALS = [
    "env_steps",
    "updates",
    "samples_trained",
    "steps_trained",
    "steps_dropped",
    "gradients_dropped",
    "episodes",
    "episode_return",
    "eval_return",
    "best_eval_return",
    "random_return",
    "clients",
    "client_refusals",
    "env_faults",
    "latest_fault",
    "wall_seconds",
    "replay_size",
    "loss",
    "held_out_loss",
    "imitation_loss",
    "mean_q",
    "mean_value",
    "entropy",
    "gradient_norm",
    "explained_variance",
    "dead_units",
    "saturated_actions",
    "steps_per_second",
    "updates_per_second",
    "policy_lag",
    "bottleneck",
]
_TABLES = {
    "actors": ("name", "host", "pid", "env_steps", "episode_return", "policy_lag"),
    "roles": ("name", "host", "pid", "work_share", "waiting_for"),
    "dead": ("name", "host", "pid"),
}


def number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)


def one_line(report: dict[str, Any]) -> str:
    steps = f"{report['env_steps']:,} steps ({report['steps_per_second']:,.0f}/s)"
    return f"{steps}, {_scores(report, number(report['episode_return']))}"


def _scores(report: dict[str, Any], episode_return: str) -> str:
    text = f"loss {number(report['loss'])}" if report.get("offline") else f"return {episode_return}"
    if "held_out_loss" in report:
        return f"{text}, held-out loss {number(report['held_out_loss'])}"
    text += f", eval {number(report['eval_return'])}"
    is_other = report.get("eval_score") not in (None, report["eval_return"])
    return f"{text} (score {number(report['eval_score'])})" if is_other else text


def ending(summary: dict[str, Any]) -> str:
    unwrapped = summary.get("info", {}).get(UNWRAPPED_RETURN, summary["episode_return"])
    score, own = number(summary["episode_return"]), number(unwrapped)
    score += "" if own == score else f" ({own} without the wrappers)"
    text = (
        f"ended by {summary['stop_reason']} after {summary['wall_seconds']:.0f} s: "
        f"{summary['env_steps']:,} steps, {summary['updates']:,} updates, "
        f"{_scores(summary, score)}"
    )
    if faults := summary.get("env_faults"):
        text += f". Faults of the environment: {faults:,}"
    text += "" if summary["updates"] else ". No update was made in time"
    return text + "".join(f". Warning: {warning}" for warning in summary.get("warnings", ()))


def status_view(status: dict[str, Any]) -> Group:
    totals = Table.grid(padding=(0, 2))
    for name in ("state", "stop_reason", *_TOTALS):
        if name in status:
            totals.add_row(name, Text(number(status[name])))
    for name, value in status.get("info", {}).items():
        totals.add_row(Text(f"info {name}"), number(value))
    for warning in status.get("warnings", ()):
        totals.add_row("warning", Text(warning))
    tables = [totals]
    for title, columns in _TABLES.items():
        if rows := status.get(title):
            table = Table(*columns, box=None, pad_edge=False, title=title, title_justify="left")
            for row in rows:
                cells = (str(row[c]) if c == "pid" else number(row[c]) for c in columns)
                table.add_row(*map(Text, cells))
            tables.append(table)
    return Group(*tables)
