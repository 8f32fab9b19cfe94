"""Groups runs by their settings, scores each group, and notes what weakens the comparison."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.config.secrets import hide_secrets
from apex_zmq.errors import ConfigError
from apex_zmq.monitoring import ranking
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.monitoring.ranking import COSTS, TARGETS, Metric, Result, Standing
from apex_zmq.monitoring.runs import Run, group_by_settings, read_sweeps
from apex_zmq.monitoring.scores import read_result, read_score
from apex_zmq.report.intervals import IQM, MEAN, estimate

FEWEST_SEEDS = 5

_NAMING_KEYS = ("env.id", "algorithm.name")  # the first choice for a label


@dataclass(frozen=True)
class RunGroup:
    label: str
    settings: dict[str, Any]  # the keys in which the groups differ; None where one does not apply
    runs: list[Run]
    scores: list[float]  # one for each run
    missed: list[
        str
    ]  # the names of the runs that ended before their target, if the metric is a cost
    left_out: dict[str, str]  # the names of the runs that have no score, each with the reason
    mean: float
    iqm: float
    interval: list[float] | None  # of the IQM
    mean_interval: list[float] | None
    random_return: float | None  # the mean over the runs that have measured it
    standing: Standing


@dataclass(frozen=True)
class Comparison:
    metric: Metric
    curve_metric: str  # the metric to draw, which differs from `metric` if that is a cost
    groups: list[RunGroup]  # the best first
    shared_settings: dict[str, Any]
    notes: list[str]


def compare(runs: list[Run], name: str | None, minimize: bool | None = None) -> Comparison:
    """Compares the runs by the metric `name`.

    Where the name or the direction is None, the runs' sweep decides, or else their configs.
    """
    usual = ranking.default_metric([run.config for run in runs]) or "return"
    metric = _choose_metric(runs, usual, name, minimize)
    results = _read_results(runs, metric.name)
    experiments = group_by_settings(runs, Run.settings)
    kept = [each for each in experiments if any(run.name in results for run in each)]
    reasons = {run.name: _why_left_out(run, metric.name) for run in runs if run.name not in results}
    counts = ", ".join(f"{count} {why}" for why, count in Counter(reasons.values()).items())
    if not kept:
        raise ConfigError(f"no finished run has the metric {metric.name} ({counts})")
    settings = [each[0].settings() for each in kept]
    keys = [*dict.fromkeys(key for each in settings for key in each)]
    differing = [key for key in keys if _kinds(settings, [key]) > 1]
    settings = hide_secrets(settings)
    labels = _labels(settings, differing)
    if len({*labels}) < len(labels):  # they differ in a secret
        labels = [
            f"{label} ({as_text(each[0].name)})" for label, each in zip(labels, kept, strict=True)
        ]
    groups = [
        _group(label, {key: own.get(key) for key in differing}, each, metric, results, reasons)
        for label, own, each in zip(labels, settings, kept, strict=True)
    ]
    groups.sort(key=lambda group: group.standing, reverse=True)
    notes = [*_notes(groups, metric.name)]
    if reasons:
        notes.append(f"{len(reasons)} of {len(runs)} runs are left out: {counts}.")
    if any(group.standing.finished < 1 for group in groups):
        notes.append("A group ranks behind those with a smaller share of failed or pruned runs.")
    shared = {key: value for key, value in settings[0].items() if key not in differing}
    return Comparison(metric, usual if metric.is_cost else metric.name, groups, shared, notes)


def _choose_metric(runs: list[Run], usual: str, name: str | None, minimize: bool | None) -> Metric:
    configs = [run.config for run in runs]
    sweeps = {(sweep.metric, sweep.minimize) for sweep in read_sweeps(runs)}
    swept, swept_minimize = sweeps.pop() if len(sweeps) == 1 else (None, None)
    if name is None:
        name = swept or ranking.ranking_metric(configs) or usual
        if name in COSTS and all(result.missed for result in _read_results(runs, name).values()):
            name = usual  # no run reached its target, so the costs would show only the limits
    if minimize is None and name == swept:
        minimize = swept_minimize
    return ranking.choose_metric(configs, name, minimize)


def _read_results(runs: list[Run], metric: str) -> dict[str, Result]:
    """Returns the results of the finished runs, by their names."""
    # Without any target, a cost compares speeds at a fixed budget, and no run has missed.
    can_miss = any(run.config.stop.target_key or run.stop_reason in TARGETS for run in runs)
    return {
        run.name: replace(result, missed=result.missed and can_miss)
        for run in runs
        if run.is_finished and (result := read_result(run.folder, run.config, metric))
    }


def _group(
    label: str,
    settings: dict[str, Any],
    members: list[Run],
    metric: Metric,
    results: dict[str, Result],
    reasons: dict[str, str],
) -> RunGroup:
    runs = sorted((run for run in members if run.name in results), key=lambda run: run.config.seed)
    others = [run for run in members if run.name in reasons]
    scores = np.array([results[run.name].value for run in runs], float)
    mean, iqm = estimate(scores, MEAN), estimate(scores, IQM)
    starts = [x for run in runs if (x := run.summary.get("random_return")) is not None]
    failures = sum(run.has_failed or run.is_finished for run in others)
    return RunGroup(
        label=label,
        settings=settings,
        runs=runs,
        scores=scores.tolist(),
        missed=[run.name for run in runs if results[run.name].missed],
        left_out={run.name: reasons[run.name] for run in others},
        mean=float(mean.centre),
        iqm=float(iqm.centre),
        interval=None if iqm.bounds is None else iqm.bounds.tolist(),
        mean_interval=None if mean.bounds is None else mean.bounds.tolist(),
        random_return=float(np.mean(starts)) if starts else None,
        standing=ranking.standing(metric, [results[run.name] for run in runs], failures),
    )


def _why_left_out(run: Run, metric: str) -> str:
    if run.is_finished:
        return f"without {metric}"
    return {"": "not ended", "error": "failed"}.get(run.stop_reason, run.stop_reason)


def _kinds(settings: list[dict[str, Any]], keys: list[str]) -> int:
    """Returns how many different combinations of values the settings have under these keys."""
    return len({json.dumps([each.get(key) for key in keys]) for each in settings})


def _labels(settings: list[dict[str, Any]], differing: list[str]) -> list[str]:
    """Labels each group with the differing keys that its algorithm and environment do not imply."""
    naming = [key for key in _NAMING_KEYS if key in differing]
    implied = _kinds(settings, naming)
    keys = naming + [key for key in differing if _kinds(settings, [*naming, key]) > implied]
    if not keys:
        return [as_text(f"{each['algorithm.name']} on {each['env.id']}") for each in settings]
    chosen = [{key: each[key] for key in keys if key in each} for each in settings]
    look_alike = len({*map(as_assignments, chosen)}) < len(chosen)
    return [as_assignments(each, exact=look_alike) or "the defaults" for each in chosen]


def _notes(groups: list[RunGroup], metric: str) -> Iterator[str]:
    runs = [run for group in groups for run in group.runs]
    seeds = [len({run.config.seed for run in group.runs}) for group in groups]
    if few := sum(count < FEWEST_SEEDS for count in seeds):
        yield (
            f"Too few seeds: {few} of {len(groups)} groups have fewer than {FEWEST_SEEDS}. Their "
            "intervals can miss a rare failure, and a single run has none."
        )
    if sum(seeds) < len(runs):
        yield "Some runs of a group share a seed, so they are not independent."
    if missed := sum(len(group.missed) for group in groups):
        yield (
            f"{missed} runs ended before their target, so they would have cost more. A group ranks "
            "behind those with a smaller share of such runs."
        )
    reached = sum(run.stop_reason in TARGETS for run in runs)
    if metric not in (*COSTS, "episode_return") and reached:
        yield (
            f"{reached} runs ended at the first evaluation that reached their target, so their "
            "scores are too good. Compare them with --metric env_steps, or train without a target."
        )
    points = ((read_score(run.folder, metric), run.summary["updates"]) for run in runs)
    if early := sum(last.updates < 0.9 * updates for last, updates in points if last):
        yield f"{early} runs were last evaluated well before their end (evaluation.final_seconds)."
    lasts = [each for run in runs for each in read_evaluations(run.folder)[-1:]]
    if faulted := sum(bool(each.get("faulted_episodes")) for each in lasts):
        yield (
            f"{faulted} runs had faults in their last evaluation. Those episodes were played "
            "again, so a policy that causes faults scores too well."
        )
    if lost := sum(sweep.trials_with_losses for sweep in read_sweeps(runs)):
        yield (
            f"{lost} trials lost their replay or some updates when they were resumed, and may "
            "score worse than they deserve. See their losses in sweep.json."
        )
    if stopped := sum(run.stop_reason == "stopped" for run in runs):
        yield f"{stopped} runs were stopped by hand, so their lengths may differ."
