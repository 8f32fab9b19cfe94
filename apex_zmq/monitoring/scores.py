"""A run's score and its curve, as `report` and `sweep` read them from its directory."""

import statistics
from typing import Any, NamedTuple

from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.storage.run_dir import RunDirectory

TARGETS = ("eval_return", "eval_score")  # the stop reasons that an evaluation gives
LIMITS = ("env_steps", "updates", "seconds")
COSTS = ("env_steps", "wall_seconds")  # the metrics that say what a run took

_POINTS = 500


class Point(NamedTuple):
    env_steps: int
    updates: int
    wall_seconds: float
    value: float


def read_metric(metric: str | None) -> str | None:
    """Checks the value of `--metric`. The summary's name for the return will do too."""
    if metric is None or metric == "eval_return":
        return metric and "return"
    names = ("return", "length", "episode_return", *COSTS)
    if metric not in names and not (metric.startswith("info.") and metric != "info."):
        raise ConfigError(f"--metric: expected {', '.join(names)} or info.NAME, not {metric!r}")
    return metric


def default_metric(config: Config) -> str:
    return config.evaluation.metric if config.evaluation.episodes else "episode_return"


def is_minimized(config: Config, metric: str) -> bool:
    return metric in COSTS or (metric == config.evaluation.metric and config.evaluation.minimize)


def read_curve(run_dir: RunDirectory, metric: str) -> list[Point]:
    """Returns a metric of the evaluations, or `episode_return` of training, oldest first."""
    if metric == "episode_return":
        pairs = [(line, line[metric]) for line in run_dir.spread_reports(_POINTS)]
    elif run_dir.evaluations.exists() or metric != "return":
        pairs = [(line, _evaluated(line, metric)) for line in read_evaluations(run_dir)]
    else:  # the first release kept its evaluations only in the metrics
        pairs = [(line, line["eval_return"]) for line in run_dir.spread_reports(_POINTS)]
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


def _evaluated(evaluation: dict[str, Any], metric: str) -> float | None:
    if metric.startswith("info."):
        return evaluation["info"].get(metric.removeprefix("info."))
    return statistics.fmean(evaluation["lengths"]) if metric == "length" else evaluation["mean"]
