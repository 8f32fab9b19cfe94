"""A network's weights as NumPy arrays, which is how they are sent and saved."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Weights = dict[str, np.ndarray]


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Copies the weights to the host's memory. From a GPU the copies are only queued.

    A blocking copy of each tensor would wait behind all the updates that have been queued since.
    """
    tensors = network.state_dict()
    return {name: x.to("cpu", non_blocking=True, copy=True) for name, x in tensors.items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    """Returns the tensors as arrays, which may share memory with them."""
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def add_buffer(module: nn.Module, name: str, value: Tensor, earlier: Tensor) -> None:
    """Registers a buffer. Loading older weights that lack it sets it to `earlier`."""

    def fill_in(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
        state.setdefault(prefix + name, earlier)

    module.register_buffer(name, value)
    module.register_load_state_dict_pre_hook(fill_in)


def all_finite(arrays: Weights) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
