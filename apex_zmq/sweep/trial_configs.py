"""Makes a trial's config from the sweep's config and the trial's own settings."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from apex_zmq.config.flat import flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.sweep.space import Space

# These settings decide which other keys a config may have.
_DECIDING = ("algorithm", "algorithm.name", "network", "network.recurrent")


def own_keys(config: Config) -> dict[str, Any]:
    """Returns only the config keys that were set explicitly, without the defaults."""
    return config.model_dump(mode="json", exclude_unset=True)


class TrialConfigs:
    """Makes configs that leave out the keys which only the sweep's other algorithms have.

    A key that no algorithm of the sweep has stays in, so that a misspelt key is still refused.
    """

    def __init__(self, base: Mapping[str, Any], space: Space) -> None:
        self._base = base
        self._choices = {
            key: values
            for key, values in space.items()
            if key in _DECIDING and isinstance(values, list)
        }
        self._unusable: dict[str, set[str]] = {}

    def of(self, settings: Mapping[str, Any]) -> Config:
        base = {name: dict(v) if isinstance(v, dict) else v for name, v in self._base.items()}
        for key in self.left_out(settings):
            heading, name = key.split(".")
            del base[heading][name]
        return load_config(base, settings)

    def left_out(self, settings: Mapping[str, Any]) -> list[str]:
        if not (deciding := self.deciding(settings)):
            return []
        unusable = self._find_unusable(deciding)
        never_used = set(unusable)
        cells = itertools.product(*self._choices.values())
        for other in ({}, *(dict(zip(self._choices, cell, strict=True)) for cell in cells)):
            with suppress(ConfigError):  # the trial with those settings will report it
                never_used &= self._find_unusable(other)
        return sorted(unusable - never_used - flatten(settings).keys())

    def deciding(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: settings[key] for key in self._choices if key in settings}

    def _find_unusable(self, deciding: Mapping[str, Any]) -> set[str]:
        if (name := repr(deciding)) not in self._unusable:
            sections = (item for item in self._base.items() if isinstance(item[1], dict))
            given = {f"{heading}.{key}" for heading, keys in sections for key in keys}
            config = load_config(self._base, deciding)
            self._unusable[name] = given & {*_unusable_keys(config, load_config(self._base))}
        return self._unusable[name]


def _unusable_keys(config: Config, base: Config) -> Iterable[str]:
    from apex_zmq import algorithms

    kind, name = algorithms.find(config.algorithm.name), config.algorithm.name
    foreign = config.algorithm.model_dump().keys() - kind.settings_class.model_fields.keys()
    yield from (f"algorithm.{key}" for key in foreign)
    yield from kind.all_unused_keys()
    bare = {"env": {"id": config.env.id}, "algorithm": {"name": name}}
    bare["network"] = own_keys(config).get("network", {})
    if not kind.apply_defaults(load_config(bare)).network.recurrent:
        yield from kind.recurrent_keys
    # A capacity that suits a prioritized table is far too large for a queue, and the reverse.
    is_named = "name" in base.algorithm.model_fields_set
    if is_named and algorithms.find(base.algorithm.name).is_off_policy() != kind.is_off_policy():
        yield "replay.capacity"
