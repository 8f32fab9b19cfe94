"""A sweep's definition is its config, search space and metric, which a resume must not change."""

import json
from collections.abc import Mapping
from typing import Any

from apex_zmq.config.flat import flatten
from apex_zmq.config.load import load_config
from apex_zmq.config.migrate import migrate
from apex_zmq.config.secrets import hide_secrets
from apex_zmq.errors import ConfigError
from apex_zmq.sweep.trial_configs import own_keys

Definition = dict[str, Any]


def without_secrets(definition: Mapping[str, Any]) -> Definition:
    spaces = {
        kind: [[key, hide_secrets({key: values})[key]] for key, values in definition[kind]]
        for kind in ("grid", "search")
        if kind in definition
    }
    return {**definition, "config": hide_secrets(definition["config"]), **spaces}


def read_definition(saved: Mapping[str, Any]) -> Definition:
    """Returns a stored definition in this release's form, with its config migrated."""
    definition = {"config_version": 2, **saved, "config": own_keys(load_config(saved["config"]))}
    if "config_version" not in saved and saved["metric"] == "return":
        # The config's migration knows what the return of an evaluation meant in version 2.
        migrated = migrate({**saved["config"], "version": 2, "evaluation": {}})
        definition["metric"] = migrated["evaluation"].get("metric", "return")
    return without_secrets(definition)


def expect_same_sweep(saved: Definition, now: Definition, place: str, flag: str) -> None:
    before, after = _as_run(saved), _as_run({part: now.get(part) for part in saved})
    for key in (key for key in before | after if before.get(key, ...) != after.get(key, ...)):
        value = json.dumps(before[key]) if key in before else "not set"
        raise ConfigError(
            f"{place} holds another sweep, whose {key} is {value:.300}; "
            f"repeat that sweep's command, or pick another {flag}"
        )


def _as_run(definition: Definition) -> dict[str, Any]:
    """Flattens a definition to dotted keys, with the defaults of the release that began it."""
    config = migrate({"version": definition["config_version"], **definition["config"]})
    return flatten({**definition, "config": config})
