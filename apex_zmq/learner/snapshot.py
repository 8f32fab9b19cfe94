"""A copy of the learner's weights, which another thread can publish while training goes on."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from apex_zmq.errors import DivergedError
from apex_zmq.networks.weights import Weights, all_finite, to_arrays
from apex_zmq.transport.records import Parameters


class Snapshot(NamedTuple):
    version: int
    env_steps: int
    wall_seconds: float
    tensors: dict[str, Tensor]  # a copy in the host's memory
    loss_sum: Tensor
    copied: torch.cuda.Event | None  # on a GPU, it fires once the copies are complete

    def parameters(self, run_id: str) -> Parameters:
        """Returns the weights, after any wait for the GPU. Raises DivergedError if they are NaN."""
        if self.copied is not None:
            self.copied.synchronize()
        weights = to_arrays(self.tensors)
        expect_finite(self.version, float(self.loss_sum), weights)
        taken: dict[str, Any] = {"env_steps": self.env_steps, "wall_seconds": self.wall_seconds}
        return Parameters(run_id=run_id, version=self.version, weights=weights, **taken)


def expect_finite(updates: int, loss: float, arrays: Weights) -> None:
    if math.isfinite(loss) and all_finite(arrays):
        return
    raise DivergedError(
        f"the {'weights' if math.isfinite(loss) else 'loss'} became NaN or infinite by update "
        f"{updates}. Nothing since was published or saved. Lower algorithm.learning_rate, or "
        "scale the rewards and observations."
    )
