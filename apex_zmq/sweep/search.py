"""Chooses the next trial of a hyperparameter search, and says when to prune a hopeless one."""

import itertools
import math
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from apex_zmq.monitoring.ranking import Metric
from apex_zmq.sweep.folder import Trial
from apex_zmq.sweep.plan import Plan
from apex_zmq.sweep.space import Range, labelled

PRUNING_STEPS = 10  # trials are compared at each tenth of a run's limit

_DRAWS = 10  # the tries that each sampler gets to find new settings
_FEWEST_RIVALS = 3
_STEPS_BEHIND = 2  # pruning steps in a row, since one evaluation can be unlucky


def distributions_of(plan: Plan) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for key, values in plan.space.items() if plan.searched else ():
        if not isinstance(values, Range):
            found[key] = CategoricalDistribution([*labelled(key, values)])
        elif isinstance(values.low, int):
            found[key] = IntDistribution(values.low, int(values.high), log=values.log)
        else:
            found[key] = FloatDistribution(values.low, values.high, log=values.log)
    return found


def suggest(plan: Plan, trials: Sequence[Trial], number: int) -> dict[str, Any]:
    """Returns Optuna's parameters for a new trial. No setting repeats while others are untried."""
    if not (space := distributions_of(plan)):
        return {}
    trials = [trial for trial in trials if _lies_in(trial.params, space)]
    # A seed for each trial, or all commands would draw the same settings.
    seed = (plan.seeds_of(0)[0] * 1_000_003 + number) % 2**32
    samplers: list[optuna.samplers.BaseSampler] = [optuna.samplers.RandomSampler(seed)]
    ended = [trial for trial in trials if trial.state != "unfinished"]
    if len(ended) >= min(10, max(plan.trials // 3, 2)):
        with warnings.catch_warnings(action="ignore"):  # older releases call it experimental
            guided = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=True)
        samplers.insert(0, guided)
    study = _ranked_study(plan.metric, trials, space)
    tried = [trial.params for trial in trials]
    drawn = []
    for sampler in samplers:
        study.sampler = sampler
        for _ in range(_DRAWS):
            params = study.ask(space).params
            drawn.append(params)
            if params not in tried and not _is_nearest_to_a_failure(params, ended, space):
                return params
    others = itertools.chain(drawn, _every_setting(space, len(tried) + 1))
    return next((params for params in others if params not in tried), drawn[0])


def is_hopeless(metric: Metric, progress: Mapping[int, float], trials: Sequence[Trial]) -> bool:
    """Returns whether a trial's latest values are behind the median of the completed trials.

    Optuna's pruners would judge the trial's best value so far, but its score is its last value.
    """

    def is_behind(step: int) -> bool:
        rivals = [t.progress for t in trials if t.state == "complete" and step in t.progress]
        merits = [metric.merit(_over_seeds(each, step)) for each in (progress, *rivals)]
        return len(rivals) >= _FEWEST_RIVALS and merits[0] < statistics.median(merits[1:])

    latest = sorted(progress)[-_STEPS_BEHIND:]
    return len(latest) == _STEPS_BEHIND and all(map(is_behind, latest))


def _over_seeds(progress: Mapping[int, float], step: int) -> float:
    """Returns a trial's mean value over its seeds so far, at the same point of each one's run."""
    return statistics.fmean(progress[s] for s in range(step, 0, -PRUNING_STEPS) if s in progress)


def _ranked_study(
    metric: Metric, trials: Sequence[Trial], space: dict[str, BaseDistribution]
) -> optuna.Study:
    """Returns an Optuna study for its TPE sampler, in which each trial's value is its rank.

    TPE ignores a failed trial, so it takes that region for unexplored and goes there again. It
    keeps away from a running trial, so this study lists the failed trials as running.
    """

    def merit(trial: Trial) -> tuple[Any, ...]:
        step, value = max(trial.progress.items(), default=(0, 0.0))
        return trial.standing(metric), step, metric.merit(value)

    study = optuna.create_study(direction="maximize")
    order = sorted({*map(merit, trials)})
    for trial in trials:
        is_ranked = trial.state in ("complete", "pruned")
        ranked = optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_ranked else TrialState.RUNNING,
            value=order.index(merit(trial)) if is_ranked else None,
            params=trial.params,
            distributions=space,
        )
        study.add_trial(ranked)
    return study


def _is_nearest_to_a_failure(
    params: Mapping[str, Any], ended: Sequence[Trial], space: Mapping[str, BaseDistribution]
) -> bool:
    """Returns whether the ended trial that is most like `params` has failed.

    The best settings often lie close to ones that diverge, and TPE's draws spread over both.
    """

    def distance(trial: Trial) -> float:
        gaps = (_gap(params[key], trial.params[key], each) for key, each in space.items())
        return math.hypot(*gaps)

    return bool(ended) and min(ended, key=distance).state == "failed"


def _gap(one: Any, other: Any, values: BaseDistribution) -> float:
    """Returns how far apart two values are, as a share of their range."""
    if not isinstance(values, FloatDistribution | IntDistribution):
        return float(one != other)
    scale = math.log if values.log else float
    return (scale(one) - scale(other)) / (scale(values.high) - scale(values.low))


def _lies_in(params: Mapping[str, Any], space: Mapping[str, BaseDistribution]) -> bool:
    return params.keys() == space.keys() and all(
        params[key] in each.choices
        for key, each in space.items()
        if isinstance(each, CategoricalDistribution)
    )


def _every_setting(space: Mapping[str, BaseDistribution], most: int) -> Iterator[dict[str, Any]]:
    """Yields each combination of values, or nothing if any parameter is a float range.

    Only the lowest `most` values of each integer range are used.
    """
    axes: list[Sequence[Any]] = []
    for each in space.values():
        if isinstance(each, CategoricalDistribution):
            axes.append(each.choices)
        elif isinstance(each, IntDistribution):
            axes.append(range(each.low, each.high + 1)[:most])
        else:
            return
    yield from (dict(zip(space, cell, strict=True)) for cell in itertools.product(*axes))
