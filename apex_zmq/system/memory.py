"""Tunes the C allocator and Python's garbage collector, so that both take less time."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory from now on. Call it before any thread starts.

    By default glibc hands each large buffer back to the kernel, and the next batch faults the same
    pages in again. On a virtual machine that can cost as much as the convolutions.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)  # other arenas return their memory whatever the threshold


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would run often and in vain while torch is imported."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
