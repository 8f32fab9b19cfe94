"""Whether a metric is better high or low, when a target score is reached, and how runs rank.

These rules choose the best checkpoint, guide a sweep, and order the groups of a report.
"""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError

# The fields in which a run reports its last evaluation's mean return, and its `evaluation.metric`.
RETURN_FIELD, SCORE_FIELD = "eval_return", "eval_score"
# These are keys under `stop`, and also the stop reasons of the runs that they end.
TARGETS = (RETURN_FIELD, SCORE_FIELD)
LIMITS = ("env_steps", "updates", "seconds")
COSTS = ("env_steps", "wall_seconds")  # the metrics that say how long a run took


class Metric(NamedTuple):
    name: str
    minimize: bool

    @classmethod
    def of(cls, config: Config, name: str | None = None) -> "Metric":
        """Returns the metric of this name, or else `evaluation.metric`, with its direction.

        Steps and seconds are minimized. With `evaluation.minimize`, so is `evaluation.metric`, and
        if that is left as the return, so is whichever metric is named.
        """
        settings = config.evaluation
        name = name or settings.metric
        is_meant = settings.metric in (name, "return")
        return cls(name, name in COSTS or (settings.minimize and is_meant))

    @property
    def is_cost(self) -> bool:
        return self.name in COSTS

    def merit(self, value: float) -> float:
        """Returns a number that is higher for a better value."""
        return -value if self.minimize else value


class Target(NamedTuple):
    key: str  # under `stop`
    metric: Metric
    value: float

    def lead(self, score: float) -> float:
        """Returns by how much a score is better than the target. It is negative for a miss."""
        return self.metric.merit(score - self.value)


@dataclass(frozen=True)
class Result:
    """What one finished run has achieved."""

    value: float
    missed: bool = False  # the metric is a cost, and the run ended before it reached its target
    lead: float | None = None  # with a cost, by how much its last evaluation beat the target


class Standing(NamedTuple):
    """How well runs with the same settings have done. Tuples compare, and the higher is better."""

    succeeded: float  # the share of its runs that neither failed nor missed their target
    finished: float  # the share that did not fail
    iqm: float  # of the merits of the runs that succeeded
    mean: float
    lead: float  # the IQM of the runs' leads; it ranks settings that never reached the target


def targets_of(config: Config) -> list[Target]:
    metrics = Metric("return", minimize=False), Metric.of(config)
    values = config.stop.eval_return, config.stop.eval_score
    return [
        Target(key, metric, value)
        for key, metric, value in zip(TARGETS, metrics, values, strict=True)
        if value is not None
    ]


def target_reached(config: Config, mean: float | None, score: float | None) -> str:
    """Returns the `stop` key of the target that an evaluation reaches, or "" if it reaches none."""
    values = dict(zip(TARGETS, (mean, score), strict=True))
    for target in targets_of(config):
        if (value := values[target.key]) is not None and target.lead(value) >= 0:
            return target.key
    return ""


def default_metric(configs: Sequence[Config]) -> str | None:
    """Returns the metric that scores all these runs, or None if their configs disagree."""
    names = {c.evaluation.metric if c.evaluation.episodes else "episode_return" for c in configs}
    return names.pop() if len(names) == 1 else None


def ranking_metric(configs: Sequence[Config]) -> str | None:
    """Returns the metric that ranks these runs when the user names none.

    Runs that all stop at the same target score differ in that score only by noise. So they are
    ranked by the steps that they took.
    """
    has_one_target = len({tuple(targets_of(config)) for config in configs}) == 1
    stop_at_their_score = all(
        default_metric([config]) in {target.metric.name for target in targets_of(config)}
        for config in configs
    )
    return "env_steps" if has_one_target and stop_at_their_score else default_metric(configs)


def is_minimize_meant_for(name: str | None, config: Config, overridden: Collection[str]) -> bool:
    """Returns whether the user set `evaluation.minimize` for `name`, a sweep's `--metric`.

    That metric must then become `evaluation.metric` too, or each run would keep the checkpoint with
    the lowest return as its best. `overridden` are the keys that `--set` gives.
    """
    if name in (None, "return", "episode_return", *COSTS):
        return False
    is_set_alone = "evaluation.minimize" in overridden and "evaluation.metric" not in overridden
    return is_set_alone or (config.evaluation.minimize and config.evaluation.metric == "return")


def choose_metric(configs: Sequence[Config], name: str, minimize: bool | None) -> Metric:
    """Returns the metric with the direction that was asked for, or else the configs' own."""
    if minimize is not None:
        return Metric(name, minimize)
    if len(found := {Metric.of(config, name) for config in configs}) > 1:
        raise ConfigError(
            f"evaluation.minimize: some of the runs want {name} low, and others want it high; "
            "give --minimize or --maximize"
        )
    return found.pop()


def iqm(values: Sequence[float]) -> float:
    """Returns the mean of the values that are left without the best and the worst quarter."""
    cut = len(values) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def standing(metric: Metric, results: Sequence[Result], failures: int = 0) -> Standing:
    """Returns a sort key for runs with the same settings. `failures` counts those with no result.

    The share of successes counts first, so one lucky seed cannot make up for seeds that fail.
    """
    merits = [metric.merit(result.value) for result in results if not result.missed]
    leads = [result.lead for result in results if result.lead is not None]
    runs = max(len(results) + failures, 1)
    centres = (iqm(merits), statistics.fmean(merits)) if merits else (-math.inf, -math.inf)
    lead = iqm(leads) if leads else -math.inf
    return Standing(len(merits) / runs, len(results) / runs, *centres, lead)
