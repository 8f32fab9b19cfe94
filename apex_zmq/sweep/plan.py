"""Plans which trials a sweep runs. Planning checks every setting, and writes nothing."""

import itertools
import json
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from apex_zmq.config.evaluation import is_game_metric
from apex_zmq.config.flat import as_assignments, flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.launch.run_request import RunRequest
from apex_zmq.monitoring import ranking
from apex_zmq.monitoring.ranking import COSTS, LIMITS, Metric
from apex_zmq.sweep.definition import Definition, without_secrets
from apex_zmq.sweep.space import Range, Space, labelled
from apex_zmq.sweep.trial_configs import TrialConfigs, own_keys
from apex_zmq.system.resources import usable_cores
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)

_MOST_CELLS = 10_000
_MANY_CELLS = 100


@dataclass(frozen=True)
class Plan:
    """A sweep's trials. In a grid each trial is one run; in a search it is one run per seed."""

    base: dict[str, Any]  # the config's keys, without defaults, which depend on the settings
    space: Space  # a range's bounds are integers where its key takes only those
    searched: int  # the number of a search's trials; 0 for a grid
    seeds: int
    metric: Metric
    cores: int  # that the largest run keeps busy
    config_version: int  # when the sweep began; its later trials keep that version's defaults
    configs: TrialConfigs

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return _cells(self.space)

    @property
    def trials(self) -> int:
        return self.searched or self.seeds * len(self.cells)

    @cached_property
    def definition(self) -> Definition:
        """Returns what must not change when the sweep is resumed. The number of trials may grow."""
        space = [
            [key, values.model_dump() if isinstance(values, Range) else values]
            for key, values in self.space.items()
        ]
        kind = {"search": space, "seeds": self.seeds} if self.searched else {"grid": space}
        metric = {"metric": self.metric.name, "minimize": self.metric.minimize}
        config = {"config": self.base, "config_version": self.config_version}
        return without_secrets({**config, **kind, **metric})

    def seeds_of(self, number: int) -> list[int]:
        first = self.base.get("seed", 0)
        if self.searched:
            return [*range(first, first + self.seeds)]
        return [first + number // len(self.cells)]

    def settings_of(self, number: int, params: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a trial's settings. Keys of Optuna's `params` outside the space are ignored."""
        if not self.searched:
            return self.cells[number % len(self.cells)]
        settings: dict[str, Any] = {}
        for key, values in self.space.items():
            if key in params and isinstance(values, Range):
                settings[key] = type(values.low)(params[key])
            elif key in params and isinstance(values, list):
                choices = {json.dumps(value): value for value in values} | labelled(key, values)
                settings[key] = choices[params[key]]
        return settings

    def config_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return own_keys(self.configs.of(settings))


def make_plan(
    source: str,
    overrides: Mapping[str, Any],
    space: Space,
    *,
    searched: int,
    seeds: int,
    metric: str | None,
    serial: bool,
    minimize: bool | None = None,
    saved: Mapping[str, Any] | None = None,
) -> Plan:
    """Checks a sweep's arguments, and returns its plan.

    A resumed sweep's `saved` definition gives the config version, and the default for the metric.
    """
    saved = saved or {}
    given = load_config(source, overrides)
    base = own_keys(given)
    version = saved.get("config_version", given.version)
    metric = metric or saved.get("metric")
    common = base if version == given.version else {"version": version, **base}
    if ranking.is_minimize_meant_for(metric, given, flatten(overrides)):
        common = {**common, "evaluation": {**common["evaluation"], "metric": metric}}
    trial_configs = TrialConfigs(common, space)
    variants = [*_extremes(space)] if searched else _cells(space)
    configs = _resolve_all(trial_configs, variants, serial)
    metric = metric or ranking.ranking_metric(configs)
    if not metric:
        raise ConfigError(
            "the trials would be scored by different metrics; choose one with --metric"
        )
    for config in configs:
        _expect_to_measure(config, metric)
    minimize = saved.get("minimize") if minimize is None else minimize
    chosen = ranking.choose_metric(configs, metric, minimize)
    _say_left_out(trial_configs, variants)
    resolved = [flatten(config.model_dump()) for config in configs] if searched else []

    def takes_integers(key: str, values: Range) -> bool:
        if any(key in each for each in resolved):
            return all(type(each.get(key)) is int for each in resolved)
        try:  # the migration has renamed or dropped this key, so only a try can tell
            _resolve_all(trial_configs, [variants[0] | {key: values.low + 0.5}], serial)
        except ConfigError:
            return True
        return False

    space = {
        key: values.of_type(int if takes_integers(key, values) else float)
        if isinstance(values, Range)
        else values
        for key, values in space.items()
    }
    cores = max(_cores(config, serial) for config in configs)
    return Plan(base, space, searched, seeds, chosen, cores, version, trial_configs)


def _cells(space: Space) -> list[dict[str, Any]]:
    lists = [values for values in space.values() if isinstance(values, list)]
    if (count := math.prod(map(len, lists))) > _MOST_CELLS:
        raise ConfigError(
            f"--grid: it has {count:,} combinations, and the limit is {_MOST_CELLS:,}; use --search"
        )
    return [dict(zip(space, cell, strict=True)) for cell in itertools.product(*lists)]


def _extremes(space: Space) -> Iterator[dict[str, Any]]:
    """Yields settings for each choice and each end of a range. Other keys get their first value."""
    ends = {key: [v.low, v.high] if isinstance(v, Range) else v for key, v in space.items()}
    yield (first := {key: values[0] for key, values in ends.items()})
    for key, values in ends.items():
        yield from (first | {key: value} for value in values[1:])


def _resolve_all(
    configs: TrialConfigs, variants: list[dict[str, Any]], serial: bool
) -> list[Config]:
    if len(variants) >= _MANY_CELLS:
        log.info("checking the %s combinations before the first trial", f"{len(variants):,}")
    requests: list[RunRequest] = []
    resolved: list[Config] = []
    progress_due = Every(2.0, wait_first=True)
    for settings in variants:  # most mistakes show before any environment is built
        with _naming(settings):
            config = configs.of(settings)
            if not any(getattr(config.stop, key) for key in LIMITS):
                raise ConfigError(
                    "a trial could run for ever; set stop.env_steps, updates or seconds"
                )
        requests.append(RunRequest(own_keys(config), None, None))
        if progress_due():
            log.info("read %d of %d configs", len(requests), len(variants))
    for settings, request in zip(variants, requests, strict=True):
        if progress_due():
            log.info("checked %d of %d configs", len(resolved), len(variants))
        with _naming(settings):
            resolved.append(request.resolved(all_roles=True, serial=serial).config)
    return resolved


@contextmanager
def _naming(settings: dict[str, Any]) -> Iterator[None]:
    """Adds the trial's settings to the message of a ConfigError."""
    try:
        yield
    except ConfigError as error:
        shown = as_assignments(json.loads(json.dumps(settings, default=str)))
        raise ConfigError(f"with {shown}: {error}" if shown else str(error)) from error


def _say_left_out(configs: TrialConfigs, variants: list[dict[str, Any]]) -> None:
    kinds = {as_assignments(configs.deciding(settings)): settings for settings in variants}
    for kind, settings in kinds.items():
        if keys := configs.left_out(settings):
            log.info("trials with %s leave out what is not for them: %s", kind, ", ".join(keys))


def _expect_to_measure(config: Config, metric: str) -> None:
    if metric in COSTS and not config.stop.target_key:
        raise ConfigError(f"--metric {metric}: needs a target, stop.eval_return or stop.eval_score")
    if metric != "episode_return" and not config.evaluation.episodes:
        raise ConfigError(f"--metric {metric}: needs evaluations, and evaluation.episodes is 0")
    name = metric.partition(".")[2]
    if name and name not in config.for_evaluation().env.metrics and not is_game_metric(name):
        raise ConfigError(f"--metric {metric}: add {name} to env.info_metrics")


def _cores(config: Config, serial: bool) -> int:
    if serial:
        return config.learner.threads or 1
    from apex_zmq.fitting.hardware import learner_threads

    actors = max(config.actors.count, config.actors.threads)
    return actors + config.replay.count + learner_threads(config, usable_cores(), 0)
