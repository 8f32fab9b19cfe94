"""Random numbers from NumPy, which are drawn again each time that a recorded function runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

Sampler = Callable[[], np.ndarray]
Listener = Callable[[Sampler, torch.device], Tensor]

_thread = threading.local()


def draw(sampler: Sampler, device: torch.device) -> Tensor:
    """Returns a sample as a tensor. Each call of `sampler` must give the same shape and type."""
    listener: Listener = getattr(_thread, "listener", None) or sample
    return listener(sampler, device)


def sample(sampler: Sampler, device: torch.device) -> Tensor:
    return torch.from_numpy(sampler()).to(device, non_blocking=True)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Has `listener` serve each call of `draw` that this thread makes in the body."""
    _thread.listener = listener
    try:
        yield
    finally:
        _thread.listener = None
