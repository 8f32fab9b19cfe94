"""Groups runs by their settings, scores each group, and notes what weakens the comparison."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring import scores as scoring
from apex_zmq.monitoring.scores import COSTS, TARGETS, Point
from apex_zmq.report.intervals import interval, iqm
from apex_zmq.report.runs import Run

FEWEST_SEEDS = 5

_NAMING_KEYS = ("env.id", "algorithm.name")  # the first choice for a label


@dataclass(frozen=True)
class Group:
    label: str
    settings: dict[str, Any]  # those in which the groups differ; None where a key does not apply
    runs: list[Run]
    scores: list[float]  # one for each run
    left_out: dict[str, str]  # the other runs' names, each with the reason
    mean: float
    iqm: float
    interval: list[float] | None  # of the IQM
    mean_interval: list[float] | None


@dataclass(frozen=True)
class Comparison:
    metric: str
    curve_metric: str  # the same, unless that is a cost
    groups: list[Group]  # the best first
    shared_settings: dict[str, Any]
    notes: list[str]


def compare(runs: list[Run], metric: str | None) -> Comparison:
    defaults = {scoring.default_metric(run.config) for run in runs}
    usual = defaults.pop() if len(defaults) == 1 else "return"
    metric = metric or usual
    points = {run.name: run.is_finished and scoring.read_score(run.folder, metric) for run in runs}
    scored = {name: point for name, point in points.items() if point}
    members: dict[str, list[Run]] = {}
    for run in runs:
        members.setdefault(json.dumps(run.settings(), sort_keys=True), []).append(run)
    kept = [each for each in members.values() if any(run.name in scored for run in each)]
    reasons = {run.name: _why_left_out(run, metric) for run in runs if run.name not in scored}
    counts = ", ".join(f"{count} {why}" for why, count in Counter(reasons.values()).items())
    if not kept:
        raise ConfigError(f"no finished run has the metric {metric} ({counts})")
    settings = [each[0].settings() for each in kept]
    keys = [*dict.fromkeys(key for each in settings for key in each)]
    differing = [key for key in keys if _kinds(settings, [key]) > 1]
    groups = [
        _group(label, {key: own.get(key) for key in differing}, each, scored, reasons)
        for label, own, each in zip(_labels(settings, differing), settings, kept, strict=True)
    ]
    lower_is_better = scoring.is_minimized(runs[0].config, metric)
    groups.sort(key=lambda group: group.iqm, reverse=not lower_is_better)
    notes = [*_notes(groups, metric, scored)]
    if reasons:
        notes.append(f"{len(reasons)} of {len(runs)} runs are left out: {counts}.")
    shared = {key: value for key, value in settings[0].items() if key not in differing}
    return Comparison(metric, usual if metric in COSTS else metric, groups, shared, notes)


def _group(
    label: str,
    settings: dict[str, Any],
    members: list[Run],
    scored: dict[str, Point],
    reasons: dict[str, str],
) -> Group:
    runs = sorted((run for run in members if run.name in scored), key=lambda run: run.config.seed)
    left_out = {run.name: reasons[run.name] for run in members if run.name in reasons}
    scores = np.array([scored[run.name].value for run in runs], float)
    bounds = (interval(scores, statistic) for statistic in (iqm, np.mean))
    of_iqm, of_mean = (None if each is None else each.tolist() for each in bounds)
    centres = float(scores.mean()), float(iqm(scores))
    return Group(label, settings, runs, scores.tolist(), left_out, *centres, of_iqm, of_mean)


def _why_left_out(run: Run, metric: str) -> str:
    if run.is_finished:
        return f"without {metric}"
    return {"": "not ended", "error": "failed"}.get(run.stop_reason, run.stop_reason)


def _kinds(settings: list[dict[str, Any]], keys: list[str]) -> int:
    """Returns how many groups these keys tell apart."""
    return len({json.dumps([each.get(key) for key in keys]) for each in settings})


def _labels(settings: list[dict[str, Any]], differing: list[str]) -> list[str]:
    """Names each group by the keys that differ, but not by those that its algorithm decides."""
    naming = [key for key in _NAMING_KEYS if key in differing]
    implied = _kinds(settings, naming)
    keys = naming + [key for key in differing if _kinds(settings, [*naming, key]) > implied]
    if not keys:
        return [as_text(f"{each['algorithm.name']} on {each['env.id']}") for each in settings]
    chosen = [{key: each[key] for key in keys if key in each} for each in settings]
    look_alike = len({*map(as_assignments, chosen)}) < len(chosen)
    return [as_assignments(each, exact=look_alike) or "the defaults" for each in chosen]


def _notes(groups: list[Group], metric: str, scored: dict[str, Point]) -> Iterator[str]:
    runs = [run for group in groups for run in group.runs]
    seeds = [len({run.config.seed for run in group.runs}) for group in groups]
    if few := sum(count < FEWEST_SEEDS for count in seeds):
        yield (
            f"Too few seeds: {few} of {len(groups)} groups have fewer than {FEWEST_SEEDS}. Their "
            "intervals are too narrow to trust, and a single run has none."
        )
    if sum(seeds) < len(runs):
        yield "Some runs of a group share a seed, so they are not independent."
    reached = sum(run.stop_reason in TARGETS for run in runs)
    if metric in COSTS and reached < len(runs):
        yield f"{len(runs) - reached} runs ended before any target, so they would have cost more."
    if metric not in (*COSTS, "episode_return") and reached:
        yield (
            f"{reached} runs ended at the first evaluation that reached their target, so their "
            "scores are too good. Compare them with --metric env_steps, or train without a target."
        )
    if early := sum(scored[run.name].updates < 0.9 * run.summary["updates"] for run in runs):
        yield f"{early} runs were last evaluated well before their end (evaluation.final_seconds)."
    if stopped := sum(run.stop_reason == "stopped" for run in runs):
        yield f"{stopped} runs were stopped by hand, so their lengths may differ."
