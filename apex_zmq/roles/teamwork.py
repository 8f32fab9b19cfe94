"""Several learners under torchrun. The first leads: it alone has the run directory and the lease.

The others train on batches of their own, and hear everything else from it.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.team import ALONE, Team
from apex_zmq.algorithms.trainer import Trainer, pick_device
from apex_zmq.errors import ConfigError
from apex_zmq.parts.feeder import Feeder
from apex_zmq.resolve import Plan
from apex_zmq.resources import usable_cores
from apex_zmq.roles.finder import ReplayFinder
from apex_zmq.roles.loader import Loader
from apex_zmq.threads import learner_threads, torch_threads
from apex_zmq.transport.codec import pack, unpack
from apex_zmq.transport.notices import Announcement


@contextmanager
def joined_team(under_torchrun: bool) -> Iterator[Team]:
    """As torchrun's variables describe it."""
    if not under_torchrun or os.environ["WORLD_SIZE"] == "1":
        yield ALONE
        return
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    )
    try:
        yield Team(torch.distributed.get_world_size(), torch.distributed.get_rank())
    finally:
        torch.distributed.destroy_process_group()


def expect_teamwork(plan: Plan, team: Team) -> None:
    if team.size > 1 and algorithms.find(name := plan.config.algorithm.name).flow == "lockstep":
        raise ConfigError(f"{name} computes its gradients on the actors; run one learner")


def brief(run: Announcement, trainer: Trainer) -> None:
    """The leader's side of the start."""
    if trainer.team.size > 1:
        given = {"run_id": run.run_id, "config": run.config, "spaces": run.spaces}
        _share({**given, "state": trainer.state(), "updates": trainer.updates})


def agree(
    team: Team, ready: bool, going: bool = True, env_steps: int = 0
) -> tuple[bool, bool, int]:
    """Whether all have a batch, whether all go on, and the leader's count of steps."""
    if team.size == 1:
        return ready, going, env_steps
    said = team.gather(torch.tensor([ready, going, env_steps]))
    return bool(said[:, 0].all()), bool(said[:, 1].all()), int(said[0, 2])


def run_teammate(team: Team, finder: ReplayFinder) -> None:
    briefing = _share(None)
    plan = Plan.of(briefing)
    settings = plan.config.learner
    trainer = Trainer(algorithms.build(*plan), pick_device(settings.device), team)
    trainer.restore(briefing["state"], briefing["updates"])
    feeder, loaded = Feeder(trainer), None
    loader = Loader(finder, briefing["run_id"], feeder, settings.loaders)
    with torch_threads(learner_threads(plan.config, usable_cores(), 0)), closing(loader):
        while True:
            loaded = loaded or loader.get(0.05)
            ready, going, trainer.algorithm.env_steps = agree(team, loaded is not None)
            if not going:
                return
            if ready and loaded:
                for update in feeder.train(loaded):
                    loader.priorities.extend(update.priorities)
                loaded = None
            loader.news.clear()


def _share(value: Any) -> Any:
    """The leader's, to all. Not torch's broadcast of objects, which unpickles them."""
    data = torch.frombuffer(bytearray(pack(value)), dtype=torch.uint8)
    size = torch.tensor(len(data))
    torch.distributed.broadcast(size, 0)
    data = data if value is not None else torch.empty(int(size), dtype=torch.uint8)
    torch.distributed.broadcast(data, 0)
    return unpack(data.numpy().data)
