"""What a sweep is to run. Making the plan checks every setting, and writes nothing."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from apex_zmq.config.flat import as_assignments, flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config, is_game_metric
from apex_zmq.errors import ConfigError
from apex_zmq.launch.run_request import RunRequest
from apex_zmq.monitoring import scores
from apex_zmq.sweep.space import Range, Space

if TYPE_CHECKING:
    import optuna

_MOST_CELLS = 10_000


@dataclass(frozen=True)
class Plan:
    """A trial of a grid is one run. A trial of a search is one run for each seed, in turn."""

    base: dict[str, Any]  # the config's keys, without defaults, which depend on the settings
    space: Space  # a range's bounds are integers where its key takes only those
    searched: int  # trials; 0 for a grid
    seeds: int
    metric: str
    minimize: bool
    cores: int  # that the largest run keeps busy

    @property
    def trials(self) -> int:
        return self.searched or self.seeds * len(_cells(self.space))

    @property
    def definition(self) -> dict[str, Any]:
        """Returns what must stay the same when a sweep goes on. It may only get more trials."""
        space = [
            [key, values.model_dump() if isinstance(values, Range) else values]
            for key, values in self.space.items()
        ]
        kind = {"search": space, "seeds": self.seeds} if self.searched else {"grid": space}
        return {"config": self.base, **kind, "metric": self.metric}

    def seeds_of(self, number: int) -> list[int]:
        first = self.base.get("seed", 0)
        if self.searched:
            return [*range(first, first + self.seeds)]
        return [first + number // len(_cells(self.space))]

    def suggest(self, trial: "optuna.Trial") -> None:
        """Has Optuna choose the parameters that a search's trial does not have yet."""
        for key, values in self.space.items() if self.searched else ():
            if not isinstance(values, Range):
                trial.suggest_categorical(key, [*map(json.dumps, values)])
            elif isinstance(values.low, int):
                trial.suggest_int(key, values.low, int(values.high), log=values.log)
            else:
                trial.suggest_float(key, values.low, values.high, log=values.log)

    def settings_of(self, number: int, params: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a trial's settings.

        Optuna's `params` can only choose within this plan's space.
        """
        if not self.searched:
            cells = _cells(self.space)
            return cells[number % len(cells)]
        settings: dict[str, Any] = {}
        for key, values in self.space.items():
            if key in params and isinstance(values, Range):
                settings[key] = type(values.low)(params[key])
            elif key in params and isinstance(values, list):
                settings[key] = {json.dumps(value): value for value in values}[params[key]]
        return settings

    def config_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return _own_keys(load_config(self.base, settings))


def make_plan(
    source: str,
    overrides: Mapping[str, Any],
    space: Space,
    *,
    searched: int,
    seeds: int,
    metric: str | None,
    serial: bool,
) -> Plan:
    base = _own_keys(load_config(source, overrides))
    variants = [*_extremes(space)] if searched else _cells(space)
    for settings in variants:  # most mistakes show before any environment is built
        _checked(base, settings, serial=None)
    configs = [_checked(base, settings, serial=serial) for settings in variants]
    metrics = {metric or scores.default_metric(config) for config in configs}
    if len(metrics) > 1:
        raise ConfigError(
            "the trials would be scored by different metrics; choose one with --metric"
        )
    metric = metrics.pop()
    for config in configs:
        _expect_to_measure(config, metric)
    resolved = [flatten(config.model_dump()) for config in configs]
    space = {
        key: _typed(values, all(type(each.get(key)) is int for each in resolved))
        if isinstance(values, Range)
        else values
        for key, values in space.items()
    }
    cores = max(_cores(config, serial) for config in configs)
    return Plan(
        base, space, searched, seeds, metric, scores.is_minimized(configs[0], metric), cores
    )


def _own_keys(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude_unset=True)


def _cells(space: Space) -> list[dict[str, Any]]:
    lists = [values for values in space.values() if isinstance(values, list)]
    if (count := math.prod(map(len, lists))) > _MOST_CELLS:
        raise ConfigError(f"--grid: it has {count:,} combinations; use --search for so many")
    return [dict(zip(space, cell, strict=True)) for cell in itertools.product(*lists)]


def _extremes(space: Space) -> Iterator[dict[str, Any]]:
    """Yields each choice and each end of a range, with the other keys at their first."""
    ends = {key: [v.low, v.high] if isinstance(v, Range) else v for key, v in space.items()}
    yield (first := {key: values[0] for key, values in ends.items()})
    for key, values in ends.items():
        yield from (first | {key: value} for value in values[1:])


def _checked(base: dict[str, Any], settings: dict[str, Any], *, serial: bool | None) -> Config:
    """Returns the resolved config. With `serial` None, it only loads it."""
    request = RunRequest(base, None, settings)
    try:
        config = request.settings()
        if not any(getattr(config.stop, key) for key in scores.LIMITS):
            raise ConfigError("a trial could run for ever; set stop.env_steps, updates or seconds")
        return config if serial is None else request.resolved(all_roles=True, serial=serial).config
    except ConfigError as error:
        shown = as_assignments(json.loads(json.dumps(settings, default=str)))
        raise ConfigError(f"with {shown}: {error}" if shown else str(error)) from error


def _expect_to_measure(config: Config, metric: str) -> None:
    if metric in scores.COSTS and not config.stop.target_key:
        raise ConfigError(f"--metric {metric}: needs a target, stop.eval_return or stop.eval_score")
    if metric != "episode_return" and not config.evaluation.episodes:
        raise ConfigError(f"--metric {metric}: needs evaluations, and evaluation.episodes is 0")
    name = metric.partition(".")[2]
    if name and name not in config.for_evaluation().env.metrics and not is_game_metric(name):
        raise ConfigError(f"--metric {metric}: add {name} to env.info_metrics")


def _typed(values: Range, is_integer: bool) -> Range:
    kind = int if is_integer else float
    return values.model_copy(update={"low": kind(values.low), "high": kind(values.high)})


def _cores(config: Config, serial: bool) -> int:
    if serial:
        return config.learner.threads or 1
    threads = config.learner.threads or (1 if config.network.torso == "mlp" else 8)
    return config.actors.count + config.replay.count + threads
