"""The memory and the cores that this process may use, within any limits of its container."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from apex_zmq.errors import ConfigError

SHARERS = "APEX_SHARERS"  # a sweep sets this variable to the number of its runs on this machine
SIBLINGS = "APEX_HOST_ACTORS"  # the actors' parent sets it to the number of actors on this host

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def memory_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in limits)])


def private_bytes() -> int:
    """Returns the resident memory of this process, without the files that it has mapped."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def expect_memory(needed_bytes: float, user: str, advice: str) -> None:
    """Raises ConfigError if the machine has too little memory. `user` names what needs it."""
    if needed_bytes > (here := memory_bytes()):
        raise ConfigError(
            f"{user} would take {needed_bytes / 1e9:,.1f} GB, and this machine has "
            f"{here / 1e9:,.1f} GB; {advice}"
        )


def usable_cores() -> int:
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    return min([len(os.sched_getaffinity(0)), *shares])


def sharers() -> int:
    """Returns the number of runs that share this machine, as in a hyperparameter sweep."""
    return int(os.environ.get(SHARERS, 1))


def learners_on_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # from torchrun


def own_cores() -> int:
    """Returns this run's share of the usable cores."""
    return max(1, usable_cores() // sharers())


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yields the numbers in the named files, for this process's cgroup and each one above it.

    A cgroup that sets no limit is skipped. `controller` is empty for version 2 of cgroups.
    """
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(own), *Path(own).parents):
                with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
                    files = (_CGROUPS / controller / folder.relative_to("/") / n for n in names)
                    yield [int(word) for file in files for word in file.read_text().split()]
