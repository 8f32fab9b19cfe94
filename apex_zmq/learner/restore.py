"""Finds what a learner starts from: its own run's last checkpoint, or another run's weights."""

import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from apex_zmq import algorithms
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.networks.torso_options import options_of
from apex_zmq.networks.weights import load_weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.spaces.observations import Composite
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory

log = logging.getLogger(__name__)

# A checkpoint means nothing under another value of these.
_FIXED_KEYS = ("env.id", "env.frame_stack", "algorithm.name")


class StartingPoint(NamedTuple):
    checkpoint: Checkpoint
    is_own: bool  # so it is resumed whole


def find_starting_point(run_dir: RunDirectory | None, initial: Path | None) -> StartingPoint | None:
    if run_dir and (run_dir.checkpoints_for("last") or run_dir.has_trained()):
        return StartingPoint(load_checkpoint(run_dir.path, "last"), is_own=True)
    return StartingPoint(load_checkpoint(initial, "best"), is_own=False) if initial else None


def expect_to_fit(resolved: ResolvedConfig, start: StartingPoint) -> None:
    saved = start.checkpoint
    flag, advice = "--init-from", "use that run's network settings"
    if start.is_own:
        flag, advice = "--resume", "start a new run instead, with --init-from if the weights fit"
        settings = algorithms.find(resolved.config.algorithm.name).settings_class
        fixed = {*_FIXED_KEYS, *(f"algorithm.{key}" for key in settings.fixed_keys())}
        for key, (before, now) in saved.config.differences(resolved.config).items():
            if key in fixed or key.startswith("network."):
                raise ConfigError(f"{flag}: {key} was {before}, and cannot become {now}; {advice}")
        if saved.spaces != resolved.spaces:
            raise ConfigError(
                f"{flag}: the spaces were {saved.spaces}, and are now {resolved.spaces}"
            )
    if (parts := saved.config.network.critic_only) != resolved.config.network.critic_only:
        raise ConfigError(f"{flag}: its weights need network.critic_only={json.dumps(parts)}")
    ours, theirs = (options_of(each.config.network).model_dump() for each in (resolved, saved))
    for key in (key for key in ours if ours[key] != theirs[key]):
        raise ConfigError(
            f"{flag}: its weights need network.torso_kwargs.{key}={json.dumps(theirs[key])}"
        )
    network = resolved.algorithm().network
    try:
        load_weights(network, saved.arrays["network"])
    except RuntimeError as error:
        for what in ("observation", "action"):
            before, now = (getattr(each.spaces, what) for each in (saved, resolved))
            if before != now:
                raise ConfigError(
                    f"{flag}: the {what} was {_describe(before)}, and is now {_describe(now)}, "
                    "so the weights do not fit"
                ) from None
        if (stack := saved.config.env.frame_stack) != resolved.config.env.frame_stack:
            raise ConfigError(f"{flag}: its weights need env.frame_stack={stack}") from None
        normalizes = any(name.startswith("observations.") for name in saved.arrays["network"])
        if normalizes != (getattr(network, "observations", None) is not None):
            key = f"algorithm.normalize_observations={str(normalizes).lower()}"
            raise ConfigError(f"{flag}: its weights need {key}") from None
        ours = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        theirs = {name: array.shape for name, array in saved.arrays["network"].items()}
        name = next(k for k in ours | theirs if k in str(error) and ours.get(k) != theirs.get(k))
        raise ConfigError(
            f"{flag}: the network's {name} is {theirs.get(name, 'absent')} in the checkpoint, "
            f"and {ours.get(name, 'absent')} here; {advice}"
        ) from None


def _describe(space: Any) -> str:
    if isinstance(space, Composite):
        return ", ".join(f"{part.name} {_describe(part.leaf)}" for part in space.parts)
    return f"{space.kind} {list(getattr(space, 'counts', None) or space.stored.shape)}"


def inherit(config: Config, saved: Config, given: Collection[str]) -> Config:
    """Returns the config for a run that starts from weights trained with the config `saved`.

    Observations are read as those weights expect. Exploration starts at its final level, unless its
    decay is among the keys `given` on the command line. An offline run's datasets stay in the
    batches, since the first few new steps alone would undo what was learnt.
    """
    env = saved.env.model_dump(include={"layout", "origin"}, exclude_none=True)
    config, network = config.with_section_defaults(env=env), config.network
    if not (network.is_own or saved.network.is_own):
        kwargs = options_of(saved.network).model_dump() | network.torso_kwargs
        network = network.model_copy(update={"torso_kwargs": kwargs})
    kind = algorithms.find(config.algorithm.name)
    is_open = kind.is_off_policy() and "datasets" not in config.data.model_fields_set
    if saved.algorithm.name in algorithms.OFFLINE and is_open:
        log.info("the offline run's datasets stay in the batches, unless --set data.datasets=[]")
        config = config.with_section_defaults(data={"datasets": saved.data.datasets})
    decays = kind.settings_class.exploration_decays
    ended = {key: 0 for key in decays if f"algorithm.{key}" not in given}
    algorithm = config.algorithm.model_copy(update=ended)
    return config.model_copy(update={"algorithm": algorithm, "network": network})
