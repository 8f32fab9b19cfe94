"""A network's weights as NumPy arrays, which is how they are sent and saved."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Weights = dict[str, np.ndarray]


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Returns a copy on the network's own device, so that a GPU is not waited for."""
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    """Returns the tensors as arrays, which may share memory with them."""
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def all_finite(arrays: Weights) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
