"""Chooses the device that a role computes on."""

import functools
import logging
import os
import re

import torch

from apex_zmq.errors import ConfigError

log = logging.getLogger(__name__)


def pick_device(name: str, key: str = "learner.device") -> torch.device:
    """Returns the device.

    `auto` falls back to the CPU if torch cannot use the GPU; `cuda` is refused.
    """
    if is_auto := name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [] if name == "cpu" else [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    if name == "cuda" and gpus:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # as torchrun numbers a host's learners
    if name not in ("cpu", *gpus):
        raise ConfigError(f"{key}: no device {name} here; use {', '.join(['auto', 'cpu', *gpus])}")
    if name != "cpu" and (fault := missing_kernels(torch.device(name))):
        if not is_auto:
            raise ConfigError(f"{key}: {fault}")
        _warn_once(f"using the CPU, since {fault}")
        name = "cpu"
    return torch.device(name)


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def missing_kernels(device: torch.device) -> str | None:
    """Returns why this build cannot use the GPU, or None if it can. It makes no CUDA context."""
    built = torch.cuda.get_arch_list()
    targets = [found for name in built if (found := re.match(r"(sm|compute)_(\d+)(\d)", name))]
    if not targets:
        return None  # a ROCm build names its targets in another way
    major, minor = torch.cuda.get_device_capability(device)
    for target in targets:
        # Machine code (sm) runs on later minor versions, and PTX (compute) on all later ones.
        is_later = (major, minor) >= (int(target[2]), int(target[3]))
        if is_later and (target[1] == "compute" or major == int(target[2])):
            return None
    return (
        f"torch {torch.__version__} has no kernels for {device} "
        f"({torch.cuda.get_device_name(device)}, sm_{major}{minor}), only for {', '.join(built)}; "
        "install a build that has, from https://pytorch.org/get-started/locally/"
    )
