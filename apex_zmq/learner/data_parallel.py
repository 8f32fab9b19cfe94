"""Data-parallel learners under torchrun. Rank 0 alone writes the run directory and leads the run.

The other ranks train on their own batches. Rank 0 sends them the config, weights and when to stop.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.errors import ConfigError
from apex_zmq.fitting.hardware import learner_threads
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.feed.loader import LoadedBatch
from apex_zmq.learner.feed.prefetcher import Prefetcher
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.learner.trainer import Trainer
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.system.devices import pick_device
from apex_zmq.system.resources import own_cores
from apex_zmq.system.threads import torch_threads
from apex_zmq.transport.codec import pack, unpack
from apex_zmq.transport.records import Announcement


@contextmanager
def joined_group(under_torchrun: bool) -> Iterator[LearnerGroup]:
    """Joins torchrun's process group, and yields this learner's rank and the group's size."""
    if not under_torchrun or os.environ["WORLD_SIZE"] == "1":
        yield ALONE
        return
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    )
    try:
        yield LearnerGroup(torch.distributed.get_world_size(), torch.distributed.get_rank())
    finally:
        torch.distributed.destroy_process_group()


def expect_data_parallel(resolved: ResolvedConfig, group: LearnerGroup) -> None:
    name = resolved.config.algorithm.name
    if group.size > 1 and algorithms.find(name).trains_on_actors:
        raise ConfigError(f"{name} computes its gradients on the actors; run one learner")


def broadcast_start(run: Announcement, trainer: Trainer) -> None:
    """Sends the run's id, config, weights and optimizer state from rank 0 to the other ranks."""
    if trainer.group.size > 1:
        given = {"run_id": run.run_id, "config": run.config, "spaces": run.spaces}
        _share({**given, "state": trainer.state(), "updates": trainer.updates})


def run_other_rank(group: LearnerGroup, finder: ReplayFinder) -> None:
    start = _share(None)
    resolved = ResolvedConfig.of(start)
    settings = resolved.config.learner
    trainer = Trainer(algorithms.build(*resolved), pick_device(settings.device), group)
    trainer.restore(start["state"], start["updates"])
    pipeline = BatchPipeline(trainer)
    prefetcher = Prefetcher(finder, start["run_id"], pipeline)
    with (
        torch_threads(learner_threads(resolved.config, own_cores(), 0)),
        trainer.kernels(),
        closing(prefetcher),
    ):
        train_until_stopped(_OtherRank(pipeline, prefetcher), group)


class _OtherRank:
    """The training loop's steps for a rank above 0. It leaves stopping and counting to rank 0."""

    def __init__(self, pipeline: BatchPipeline, prefetcher: Prefetcher) -> None:
        self._pipeline = pipeline
        self._prefetcher = prefetcher

    def take_turn(self) -> int:
        self._prefetcher.news.clear()
        return 0

    def next_batch(self) -> LoadedBatch | None:
        return self._prefetcher.get(0.05)

    def train(self, batch: LoadedBatch, env_steps: int) -> None:
        for update in self._pipeline.train(batch, env_steps):
            self._prefetcher.priorities.extend(update.priorities)


def _share(value: Any) -> Any:
    """Broadcasts the first learner's value. Torch's broadcast of objects would unpickle it."""
    data = torch.frombuffer(bytearray(pack(value)), dtype=torch.uint8)
    size = torch.tensor(len(data))
    torch.distributed.broadcast(size, 0)
    data = data if value is not None else torch.empty(int(size), dtype=torch.uint8)
    torch.distributed.broadcast(data, 0)
    return unpack(data.numpy().data)
