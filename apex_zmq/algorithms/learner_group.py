"""The collective calls of several learners, which together make one update on all their batches.

Each learner must make the same calls in the same order, from one thread.
"""

import torch
from torch import Tensor


class LearnerGroup:
    def __init__(self, size: int = 1, rank: int = 0) -> None:
        self.size = size
        self.rank = rank

    def gather(self, tensor: Tensor) -> Tensor:
        """Returns every learner's tensor as [size, ...], without a gradient."""
        own = tensor.detach()[None]
        if self.size == 1:
            return own
        parts = [torch.empty_like(own) for _ in range(self.size)]
        torch.distributed.all_gather(parts, own.contiguous())
        return torch.cat(parts)

    def mean(self, tensor: Tensor) -> Tensor:
        return tensor if self.size == 1 else self.gather(tensor).mean(0)

    def largest(self, tensor: Tensor) -> Tensor:
        return tensor if self.size == 1 else self.gather(tensor).amax(0)

    def average(self, tensor: Tensor) -> Tensor:
        """Replaces a tensor in place by the learners' mean. Faster than `mean` if it is large."""
        torch.distributed.all_reduce(tensor)
        return tensor.div_(self.size)


ALONE = LearnerGroup()
