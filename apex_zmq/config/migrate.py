"""Brings a config of an earlier release up to date, once, as it is read.

No other module asks for a config's version. Where a default has changed, or a key is new, a
migration writes out the value under which the old run acted.
"""

import copy
from collections.abc import Mapping
from typing import Any

from apex_zmq.config.variables import escape_references

Data = dict[str, Any]

# The program now decides these. They set a pace, and no part of what is learnt.
_RETIRED_KEYS = {
    "actors": ("poll_seconds", "chunk_seconds"),
    "learner": ("loaders", "publish_seconds", "batches_per_request"),
}
_TORSO_OPTIONS = ("padding", "motion_gain", "subtract_background", "cosines", "zero_byte")
_UNCHECKED = ("stateful_wrappers", "envpool_preprocessing")


def migrate(given: Mapping[str, Any]) -> Data:
    """Returns a config in the present format: old defaults written out, and old keys renamed."""
    data = upgrade_version(given)
    for heading, keys in _RETIRED_KEYS.items():
        if isinstance(section := data.get(heading), Mapping):
            data[heading] = {key: value for key, value in section.items() if key not in keys}
    actors = data.get("actors")
    if isinstance(actors, dict) and actors.pop("envs_per_process", None):
        _fill(data, "actors", parallel=True)  # the key also asked for worker processes
    algorithm = data.get("algorithm")  # the user's own may have a key of the same name
    if isinstance(algorithm, dict) and (
        algorithm.get("name") in ("sac", "adaptive_sac") or "average_policy_updates" in algorithm
    ):
        algorithm.pop("bootstrap_weight", None)
    _move_torso_options(data)
    return data


def upgrade_version(given: Mapping[str, Any]) -> Data:
    """Raises a config to the present version, and writes out the old defaults that it relied on."""
    data = {key: copy.copy(value) for key, value in given.items()}
    for version, step in ((1, _from_version_1), (2, _from_version_2)):
        if data.get("version") == version:
            step(data)
            data["version"] = version + 1
    return data


def without_outdated_options(data: Data, update: Mapping[str, Any]) -> Data:
    """Returns `data` without the torso options that merging `update` into it would overrule.

    Those are any `network.X` that `update` sets as `network.torso_kwargs.X`, or all of them if it
    replaces a built-in torso by the user's own.
    """
    before, after = data.get("network"), update.get("network")
    if not (isinstance(before, Mapping) and isinstance(after, Mapping)):
        return data
    network, kwargs = dict(before), after.get("torso_kwargs")
    is_replaced = _is_own(after) and not _is_own(before)
    for key in _TORSO_OPTIONS:
        if is_replaced or (isinstance(kwargs, Mapping) and key in kwargs):
            network.pop(key, None)
    if is_replaced and isinstance(own := network.get("torso_kwargs"), Mapping):
        network["torso_kwargs"] = {key: own[key] for key in own if key not in _TORSO_OPTIONS}
    return {**data, "network": network}


def _is_own(network: Mapping[str, Any]) -> bool:
    return ":" in str(network.get("torso"))


def _move_torso_options(data: Data) -> None:
    """Moves the options of the built-in torsos from `network` into `network.torso_kwargs`."""
    network = data.get("network")
    if not isinstance(network, dict) or not isinstance(network.get("torso_kwargs") or {}, Mapping):
        return
    # Only the default convolutions are padded unasked, so only there does `false` say anything.
    pads = network.get("torso", "nature") == "nature" and not network.get("convolutions")
    for key in (key for key in _TORSO_OPTIONS if key in network):
        value, kwargs = network.pop(key), dict(network.get("torso_kwargs") or {})
        is_off = value is None or value is False
        if _is_own(network) and (is_off or key == "zero_byte"):
            continue
        if is_off and not (key == "padding" and pads):
            kwargs.pop(key, None)
        else:
            kwargs[key] = value
        network["torso_kwargs"] = kwargs


def _from_version_1(data: Data) -> None:
    _fill(data, "network", padding=False)
    _fill(data, "env", layout={}, sticky_actions=False)
    _fill(data, "env", allow=[*_UNCHECKED, "standard_atari"])


def _from_version_2(data: Data) -> None:
    _fill(data, "env", allow=_UNCHECKED, autoreset="declared", origin=[])
    data.update(escape_references(data))  # ${NAME} was plain text
    algorithm: Any = data.get("algorithm") if isinstance(data.get("algorithm"), Mapping) else {}
    name = algorithm.get("name", "apex")
    if name in ("apex", "iqn", "r2d2") or "rescale_values" in algorithm:  # also a subclass's
        _fill(data, "algorithm", huber_loss=True)
    if name == "r2d2":
        _fill(data, "replay", alpha=0.9, beta=0.6)
    if name in ("apex", "iqn", "rainbow", "dpg", "sac"):
        _fill(data, "replay", beta=0.4)
    _fill(data, "network", zero_byte=87)
    _fill(data, "evaluation", confirm_episodes=0)
    if isinstance(play := data.get("self_play"), Mapping) and play.get("enabled"):
        _fill(data, "self_play", opening_moves=1)
        _score_by_games_won(data)


def _score_by_games_won(data: Data) -> None:
    """Keeps an old self-play config scored by win rate less loss rate, once called its return."""
    evaluation, stop = data["evaluation"], data.get("stop")
    if not isinstance(evaluation, dict) or evaluation.get("metric", "return") != "return":
        return
    evaluation["metric"] = "info.win_margin"
    if isinstance(stop, dict) and stop.get("eval_score") is None:
        stop["eval_score"] = stop.pop("eval_return", None)


def _fill(data: Data, heading: str, **values: Any) -> None:
    """Sets the `values` that the section `heading` lacks, unless that section is no mapping."""
    section = data.get(heading) or {}
    if isinstance(section, Mapping):
        unset = {key: value for key, value in values.items() if section.get(key) is None}
        data[heading] = {**section, **unset}
