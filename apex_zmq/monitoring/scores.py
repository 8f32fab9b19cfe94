"""A run's score and its curve, as `report` and `sweep` read them from its directory."""

import statistics
from typing import Any, NamedTuple

from apex_zmq.config.evaluation import WIN_MARGIN
from apex_zmq.config.schema import Config
from apex_zmq.envs.games.win_margin import win_margin
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.monitoring.ranking import COSTS, TARGETS, Result, target_reached, targets_of
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.storage.score import Score

_POINTS = 500


class Point(NamedTuple):
    env_steps: int
    updates: int
    wall_seconds: float
    value: float


def read_metric(metric: str | None) -> str | None:
    """Checks the value of `--metric`. It accepts `eval_return` as another name for `return`."""
    if metric is None or metric == "eval_return":
        return metric and "return"
    names = ("return", "length", "episode_return", *COSTS)
    if metric not in names and not (metric.startswith("info.") and metric != "info."):
        raise ConfigError(f"--metric: expected {', '.join(names)} or info.NAME, not {metric!r}")
    return metric


def read_curve(run_dir: RunDirectory, metric: str) -> list[Point]:
    """Returns a metric's values over a run, oldest first, from its evaluations or training log."""
    if metric == "episode_return":
        pairs = [(line, line[metric]) for line in run_dir.spread_reports(_POINTS)]
    elif run_dir.evaluations.exists() or metric != "return":
        pairs = [(line, _evaluated(line, metric)) for line in read_evaluations(run_dir)]
    else:  # the first release kept its evaluations only in the metrics
        pairs = [(line, Score.read(line).mean_return) for line in run_dir.spread_reports(_POINTS)]
    return [
        Point(line["env_steps"], line["updates"], line["wall_seconds"], value)
        for line, value in pairs
        if value is not None
    ]


def read_score(run_dir: RunDirectory, metric: str) -> Point | None:
    """Returns the metric's last value. The best of many noisy values would be too good."""
    if metric not in COSTS:
        return next(reversed(read_curve(run_dir, metric)), None)
    if not (last := run_dir.latest_report()):
        return None
    return Point(last["env_steps"], last["updates"], last["wall_seconds"], last[metric])


def read_result(run_dir: RunDirectory, config: Config, metric: str) -> Result | None:
    """Returns what a finished run has achieved, or None if it never measured the metric."""
    if not (score := read_score(run_dir, metric)):
        return None
    if metric not in COSTS:
        return Result(score.value)
    summary = run_dir.read_summary() or {}
    # The evaluation at a limit can reach the target too.
    is_confirmed = not any(each.get("unconfirmed") for each in read_evaluations(run_dir)[-1:])
    is_there = is_confirmed and target_reached(config, *Score.read(summary))
    has_reached = summary.get("stop_reason") in TARGETS or is_there
    leads = [
        target.lead(point.value)
        for target in targets_of(config)
        if (point := read_score(run_dir, target.metric.name))
    ]
    return Result(score.value, not has_reached, max(leads, default=None))


def _evaluated(evaluation: dict[str, Any], metric: str) -> float | None:
    if metric == f"info.{WIN_MARGIN}" and WIN_MARGIN not in evaluation["info"]:
        return win_margin(evaluation["info"])  # an older record has only the rates
    if metric.startswith("info."):
        return evaluation["info"].get(metric.removeprefix("info."))
    return statistics.fmean(evaluation["lengths"]) if metric == "length" else evaluation["mean"]
