"""Checks that a user's update gives the same weights when captured (recorded and replayed)."""

import time

import numpy as np

from apex_zmq import algorithms
from apex_zmq.errors import ConfigError
from apex_zmq.experience.sample import Sample
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.trainer import Trainer
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import keeping_global_generators, seed_global_generators
from apex_zmq.system.devices import pick_device

_MOST_UPDATES, _LEAST_UPDATES, _SECONDS = 2_000, 20, 10.0
_STEPS_PER_UPDATE = 16  # by which the schedules advance


def compare_capture(resolved: ResolvedConfig, sample: Sample) -> str:
    """Trains eagerly and with `learner.capture` on the same batch, and compares the weights.

    Raises ConfigError if they differ. Otherwise returns a line for the `check` command to print.
    """
    eager, expected = _train(resolved, sample, None)
    captured, found = _train(resolved, sample, eager.updates)
    if captured.path == "eager":
        return "the update cannot be captured, and runs eagerly"
    for name, weights in expected.items():
        if not np.allclose(found[name], weights, rtol=1e-3, atol=1e-5, equal_nan=True):
            raise ConfigError(
                f"learner.capture: after {eager.updates:,} updates, {name} differs from eager "
                "torch's. Your code has Python state that a recording freezes; remove the key, or "
                "keep that state in buffers that change in place"
            )
    return f"the {captured.path} gives eager torch's weights, after {eager.updates:,} updates"


def _train(
    resolved: ResolvedConfig, sample: Sample, updates: int | None
) -> tuple[Trainer, Weights]:
    """Makes `updates` captured updates on one batch, or with None eager ones until time is up."""
    learner = resolved.config.learner.model_copy(update={"capture": updates is not None})
    stop = resolved.config.stop.model_copy(update={"updates": None})
    config = resolved.config.model_copy(update={"learner": learner, "stop": stop})
    with keeping_global_generators():
        seed_global_generators(config.seed)
        trainer = Trainer(algorithms.build(config, resolved.spaces), pick_device(learner.device))
        pipeline, deadline = BatchPipeline(trainer), time.monotonic() + _SECONDS
        (batch,) = pipeline.load(sample)
        with trainer.kernels(repeats=True):
            while trainer.updates < (updates or _MOST_UPDATES):
                if (
                    not updates
                    and trainer.updates >= _LEAST_UPDATES
                    and time.monotonic() > deadline
                ):
                    break
                list(pipeline.train(batch, _STEPS_PER_UPDATE * trainer.updates))
    return trainer, trainer.state()["network"]
