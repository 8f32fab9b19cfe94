"""Several learners under torchrun. The first leads: it alone has the run directory and the lease.

The others train on batches of their own, and hear everything else from it.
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
from apex_zmq.experience.flows import FLOWS
from apex_zmq.learner.batches import BatchPipeline, LoadedBatch
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.learner.prefetcher import Prefetcher
from apex_zmq.learner.threads import learner_threads
from apex_zmq.learner.trainer import Trainer
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.system.devices import pick_device
from apex_zmq.system.resources import usable_cores
from apex_zmq.system.threads import torch_threads
from apex_zmq.transport.codec import pack, unpack
from apex_zmq.transport.records import Announcement


@contextmanager
def joined_group(under_torchrun: bool) -> Iterator[LearnerGroup]:
    """Joins the learner group that torchrun's variables describe."""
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
    if group.size > 1 and FLOWS[algorithms.find(name).flow].sends_gradients:
        raise ConfigError(f"{name} computes its gradients on the actors; run one learner")


def broadcast_start(run: Announcement, trainer: Trainer) -> None:
    """Sends the run and its weights from the first learner to the others."""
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
    prefetcher = Prefetcher(finder, start["run_id"], pipeline, settings.loaders)
    with torch_threads(learner_threads(resolved.config, usable_cores(), 0)), closing(prefetcher):
        train_until_stopped(_OtherRank(pipeline, prefetcher), group)


class _OtherRank:
    """The first learner decides when the run ends, and counts its steps."""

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
