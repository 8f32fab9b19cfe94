"""Small runs of every algorithm, for the tests that train them on one device or another."""

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.shard import make_shard
from tests.pipeline import is_discrete, make_actor, play, resolve_config, toy_for

FORMS = [(name, on) for name, kind in ALGORITHMS.items() for on in sorted({False, kind.can_recur})]


def small_config(name, recurrent, inputs, overrides=None):
    """`inputs` is `vector`, `image`, `nested` (with masks and every normalizer) or `own` torso."""
    flow = ALGORITHMS[name].flow
    config = toy_for(name, "Script" if inputs == "vector" else "Noise")
    settings, network = {"name": name}, {"recurrent": recurrent, "hidden": [16]}
    if inputs in ("nested", "own"):
        kwargs = {} if is_discrete(name) else {"actions": "Box", "source": "none"}
        config = {"env": {"id": "tests.toys:Panel", "kwargs": kwargs}}
    if inputs == "image":
        config["env"]["frame_stack"] = 2
        network |= {"convolutions": [[8, 3, 2]], "padding": True, "motion_gain": 3, "cosines": 2}
        network |= {} if flow == "lockstep" else {"subtract_background": True}
    if inputs == "nested":
        network["convolutions"] = [[8, 3, 1]]
        settings |= {"normalize_observations": True, "optimizer": "rmsprop", "max_grad_norm": 1}
        if flow != "prioritized":
            settings |= {"normalize_returns": True, "normalize_advantages": True}
    if inputs == "own":
        network["torso"] = "tests.torsos:Everything"
    if flow == "prioritized":
        config["replay"] = {"warmup_steps": 1, "samples_per_step": None}
        settings["target_every_updates"] = 2
        settings |= {"burn_in": 1, "sequence_length": 2, "n_step": 2} if recurrent else {}
    else:
        settings["unroll_length"] = 2
    config |= {} if flow == "lockstep" else {"learner": {"batch_size": 8}}
    return resolve_config({**config, "algorithm": settings, "network": network}, overrides)


class SmallRun:
    """A learner's trainer and feeder on a device, with a filled replay. Every one starts alike."""

    def __init__(self, resolved, device):
        torch.manual_seed(0)
        self.trainer = Trainer(algorithms.build(*resolved), device)
        self.pipeline = BatchPipeline(self.trainer)
        self.replay = make_shard(
            resolved.config, self.pipeline.layout, rng=np.random.default_rng(0)
        )
        actor = make_actor(resolved, 8, version=0)
        self._actor, self._chunks = actor, play(actor, 20)
        for chunk in self._chunks:
            self.replay.insert(chunk, actor.progress())

    def load(self):
        if self.pipeline.layout.flow == "synchronous":  # it takes only the present version
            self._chunks[0].items["version"][:] = self.pipeline.request("", []).version
            self.replay.insert(self._chunks[0], self._actor.progress())
        return self.pipeline.draw(self.replay, [])[0]

    def train(self, env_steps=0):
        """Makes the updates of one batch, and returns the priorities that are ready."""
        return [
            each
            for update in self.pipeline.train(self.load(), env_steps)
            for each in update.priorities
        ]
