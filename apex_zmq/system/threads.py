"""Sets the size of torch's thread pool for one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Gives the calling thread `count` of torch's threads, and flushes denormal floats to zero.

    Adam's moments decay into denormals, on which arithmetic is slow.
    """
    before = torch.get_num_threads()  # also makes torch apply its default now, not later
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
