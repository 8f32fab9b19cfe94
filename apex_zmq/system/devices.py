"""Chooses the torch device that a process computes on."""

import functools
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from apex_zmq.errors import ConfigError
from apex_zmq.system.resources import learners_on_host, memory_bytes, sharers

log = logging.getLogger(__name__)


def pick_device(name: str, key: str = "learner.device") -> torch.device:
    """Returns the device that `name` asks for. `key` is the config key to name in an error.

    If torch cannot use the GPU, `auto` falls back to the CPU and `cuda` is refused.
    """
    is_auto = name == "auto"
    if is_auto:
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


@contextmanager
def gpu_kernels(*, rounds: bool, repeats: bool) -> Iterator[None]:
    """Chooses a GPU's kernels for the body: deterministic ones with `repeats`, else the fastest.

    With `rounds`, matrix products use TF32, which keeps 10 bits of each factor's mantissa.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.deterministic, cudnn.benchmark
    matmul.allow_tf32, cudnn.deterministic, cudnn.benchmark = rounds, repeats, not repeats
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.deterministic, cudnn.benchmark = before


def mark_stream(device: torch.device) -> torch.cuda.Event | None:
    """Returns an event that follows all work queued so far on a GPU, or None on a CPU.

    A thread that waits for the event sleeps, and so leaves its core free.
    """
    if device.type == "cpu":
        return None
    event = torch.cuda.Event(blocking=True)
    event.record(torch.cuda.current_stream(device))
    return event


def cache_bytes(device: torch.device) -> int:
    """Returns the bytes that a learner may spend on caching the replay's data on `device`.

    On a GPU that is half of the free memory, and the updates and the actors get the rest. On a CPU
    the cache gets less, since a fetch from the replay costs little beside an update there.
    """
    if device.type == "cpu":
        return memory_bytes() // (16 * sharers() * learners_on_host())
    free, total = torch.cuda.mem_get_info(device)
    return min(free, total // sharers()) // 2


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def missing_kernels(device: torch.device) -> str | None:
    """Returns why this build of torch cannot use the GPU, or None. It makes no CUDA context."""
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
