"""Chooses the learner's number of threads, so that the roles on one host do not fight."""

import os

from apex_zmq.config.schema import Config

_MOST_THREADS = 8  # batches are too small to feed more


def learner_threads(config: Config, cores: int, actors_on_host: int) -> int:
    """Returns the number of threads. One core is left to each actor, and one to the other roles."""
    if config.learner.threads is not None:
        return config.learner.threads
    if config.network.torso == "mlp":
        return 1  # waking a pool costs more than small dense layers gain from it
    learners = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # from torchrun
    return max(1, min((cores - actors_on_host - 1) // learners, _MOST_THREADS))
