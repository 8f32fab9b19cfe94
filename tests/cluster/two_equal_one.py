"""For torchrun, with two processes: their updates on halves of a batch are one learner's on all."""

import os

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.learner_group import ALONE
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.data_parallel import joined_group
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.feed.shard_sampler import make_sampler
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.shard import make_shard
from apex_zmq.system.devices import pick_device
from tests.pipeline import make_actor, play, resolve_config, toy_for

DRAW_FOR_EACH_ROW = ("sac", "adaptive_sac", "ppo")  # so halves only match each other
NORMALIZED = {"normalize_returns": True, "normalize_advantages": True}


def half_of(sample, rank):
    items, columns = (
        {k: v[8 * rank :][:8] for k, v in d.items()} for d in (sample.items, sample.columns)
    )
    return Sample(items, columns, b"")


def pipeline_for(resolved, group):
    torch.manual_seed(1)
    trainer = Trainer(
        algorithms.build(*resolved), pick_device(os.environ.get("TEST_DEVICE", "cpu")), group
    )
    return BatchPipeline(trainer), trainer


def compare(name, group):
    kind = algorithms.ALGORITHMS[name]
    settings = {"name": name, "optimizer_epsilon": 1e-2, "learning_rate": 1e-2}
    settings["normalize_observations"] = True
    sets = {
        "algorithm": settings | ({} if kind.flow == "prioritized" else NORMALIZED),
        "learner.batch_size": 16,
    }
    sets |= (
        {"replay": {"warmup_steps": 1, "samples_per_step": None}}
        if kind.flow == "prioritized"
        else {}
    )
    resolved = resolve_config(
        toy_for(name, "Script", rewards=[1, -2, 0, 5, 3, 1, 4], terminate=True), sets
    )
    (lone, one), (member, two) = pipeline_for(resolved, ALONE), pipeline_for(resolved, group)
    replay, actor = (
        make_shard(resolved.config, lone.layout, rng=np.random.default_rng(0)),
        make_actor(resolved, 4, version=0),
    )
    for chunk in play(actor, 300):
        replay.insert(chunk, actor.progress())
    with_windows = make_sampler(resolved.config, lone.layout)
    for _ in range(1 if kind.flow == "synchronous" else 3):
        sample = with_windows.draw(replay, lone.request("", []))
        half = half_of(sample, group.rank)
        pairs = zip(
            lone.train(lone.load(sample)[0]), member.train(member.load(half)[0]), strict=True
        )
        for whole, shared in pairs:
            if name not in DRAW_FOR_EACH_ROW:
                np.testing.assert_equal(shared.items, whole.items)
    if name in DRAW_FOR_EACH_ROW:
        tensors = two.network.state_dict().values()
        weights = group.gather(torch.cat([x.flatten().double() for x in tensors]))
        assert two.updates
        assert torch.equal(*weights)
        return
    torch.testing.assert_close(two.state(), one.state(), rtol=1e-3, atol=1e-5)


if __name__ == "__main__":
    with joined_group(under_torchrun=True) as group:
        for name, kind in algorithms.ALGORITHMS.items():
            if kind.flow != "lockstep":
                compare(name, group)
                print(name, "is equal", flush=True)
