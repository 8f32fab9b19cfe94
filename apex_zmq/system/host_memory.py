"""Tensors in CPU memory, from which data is copied to the device that a process computes on."""

import numpy as np
import torch
from torch import Tensor


class HostMemory:
    """Makes tensors for a process that computes on a CPU, with no copy. Any thread may call it."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)


class PinnedMemory(HostMemory):
    """Makes pinned tensors, from which a GPU copies while the host goes on with other work.

    Torch reuses their memory only once the GPU's copies are done.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        torch.cuda.set_device(self._device)  # each thread's current device starts as GPU 0
        return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)

    def tensor(self, array: np.ndarray) -> Tensor:
        pinned = self.empty(array.shape, array.dtype.name)
        pinned.numpy()[...] = array
        return pinned


def host_memory(device: torch.device) -> HostMemory:
    return HostMemory() if device.type == "cpu" else PinnedMemory(device)
