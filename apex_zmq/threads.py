"""Thread pools sized for each role, so that roles on one host do not fight."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from apex_zmq.config.schema import Config

_MOST_THREADS = 8  # batches are too small to feed more


def learner_threads(config: Config, cores: int, actors_on_host: int) -> int:
    """One core is left to each actor, and one to the loader, the replay and the evaluator."""
    if config.learner.threads is not None:
        return config.learner.threads
    if config.network.torso == "mlp":
        return 1  # waking a pool costs more than small dense layers gain from it
    learners = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # from torchrun
    return max(1, min((cores - actors_on_host - 1) // learners, _MOST_THREADS))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Sets up the calling thread. Denormals, which Adam's moments decay into, are flushed."""
    before = torch.get_num_threads()  # also makes torch apply its default now, not later
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
