"""Distributed reinforcement learning over ZeroMQ and Redis.

The Python API is the names here, and those that `apex_zmq.algorithms` and `apex_zmq.testing` list
in `__all__`. Every other module is internal.
"""

# Imports wait until a function is called, so that the replay never loads torch.
from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apex_zmq.errors import ConfigError, RunError

if TYPE_CHECKING:
    import gymnasium

    from apex_zmq.acting.policy import Policy

__all__ = ["ConfigError", "RunError", "load_policy", "make_env", "train"]
__version__ = "0.1.0"


def train(
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    serial: bool = False,
    resume: bool = False,
    init_from: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """Trains on this machine until a stop condition or Ctrl-C, and returns the summary.

    `config` is a path, a shipped name such as "apex/cartpole", or a mapping. Keys of `overrides`
    may be dotted. With `resume`, the run in `run_dir` goes on, and needs no config. `init_from` is
    a run whose best weights a new one starts from.

    `callback` is called in this process with each line of the metrics. A true result ends the run,
    but a mapping instead holds new keyword arguments for the actors' environments.
    If it raises, the run is saved and ended, and the exception reaches the caller.

    Raises ConfigError before anything starts, or RunError if one of its processes keeps failing.
    """
    started = time.monotonic()
    from apex_zmq.launch import train as launch
    from apex_zmq.launch.run_request import RunRequest

    request = RunRequest(config, run_dir, overrides, resume, init_from)
    return launch.train(request, serial=serial, started=started, callback=callback)


def load_policy(run_dir: str | os.PathLike[str], checkpoint: str | int = "best") -> Policy:
    """Loads a run's policy, or the one in a checkpoint file.

    `checkpoint` is "best", "last", "previous", or the step count at which one was saved.
    """
    from apex_zmq.acting.policy import Policy, load_to_act

    return Policy(load_to_act(Path(run_dir).expanduser(), checkpoint))


def make_env(
    run_dir: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    render_mode: str | None = None,
    evaluation: bool = False,
    allow_import: Collection[str] = (),
) -> gymnasium.Env[Any, Any]:
    """Builds one environment as the run's policy expects it, Atari preprocessing included.

    `overrides` are config keys, such as "env.kwargs.size". With `evaluation`, the environment is
    the one that `evaluation.env` describes. `run_dir` may be a checkpoint file, whose environment
    and wrappers may come only from the modules in `allow_import`.
    """
    from apex_zmq.envs.building.variants import make_with_render_mode
    from apex_zmq.storage.saved_config import read_saved_config

    path = Path(run_dir).expanduser()
    config = read_saved_config(path, overrides, allow_import, evaluation=evaluation)
    return make_with_render_mode(config.env, render_mode)
