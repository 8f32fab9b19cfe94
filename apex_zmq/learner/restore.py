"""Finds what a learner starts from: its own run's last checkpoint, or another run's weights."""

import json
from pathlib import Path
from typing import NamedTuple

import torch

from apex_zmq import algorithms
from apex_zmq.errors import ConfigError
from apex_zmq.networks.policy_and_critics import GaussianPolicyAndCritics
from apex_zmq.policy import load_checkpoint
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory

# A checkpoint means nothing under another value of these.
_FIXED_KEYS = ("env.id", "env.frame_stack", "algorithm.name", "algorithm.optimizer")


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
        for key, (before, now) in saved.config.differences(resolved.config).items():
            if key in _FIXED_KEYS or key.startswith("network."):
                raise ConfigError(f"{flag}: {key} was {before}, and cannot become {now}; {advice}")
        if saved.spaces != resolved.spaces:
            raise ConfigError(
                f"{flag}: the spaces were {saved.spaces}, and are now {resolved.spaces}"
            )
    for key in ("motion_gain", "subtract_background", "cosines"):
        if (value := getattr(saved.config.network, key)) != getattr(resolved.config.network, key):
            raise ConfigError(f"{flag}: its weights need network.{key}={json.dumps(value)}")
    with torch.random.fork_rng(devices=[]):
        network = algorithms.build(*resolved).network
    ours = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    theirs = {name: array.shape for name, array in saved.arrays["network"].items()}
    may_average = isinstance(network, GaussianPolicyAndCritics)  # it loads with or without one
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name) and not (may_average and name.startswith("average.")):
            raise ConfigError(
                f"{flag}: the network's {name} is {theirs.get(name, 'absent')} in the checkpoint, "
                f"and {ours.get(name, 'absent')} here; {advice}"
            )
