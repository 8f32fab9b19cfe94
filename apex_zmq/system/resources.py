"""The memory and the cores that this process may use: the container's, where there is one."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from apex_zmq.errors import ConfigError

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def memory_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in limits)])


def expect_memory(needed_bytes: float, user: str, advice: str) -> None:
    if needed_bytes > (here := memory_bytes()):
        raise ConfigError(
            f"{user} would take {needed_bytes / 1e9:,.1f} GB, and this machine has "
            f"{here / 1e9:,.1f} GB; {advice}"
        )


def usable_cores() -> int:
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    return min([len(os.sched_getaffinity(0)), *shares])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yields the numbers in these files, of our cgroup and each above it that sets them.

    Version 2 of cgroups has one tree, with no controller's name.
    """
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(own), *Path(own).parents):
                with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
                    files = (_CGROUPS / controller / folder.relative_to("/") / n for n in names)
                    yield [int(word) for file in files for word in file.read_text().split()]
