"""Starts a policy gradient from a clone of its demonstrations, since it cannot replay them."""

import logging

import torch

from apex_zmq.algorithms import PolicyGradient
from apex_zmq.algorithms.bc import Bc
from apex_zmq.config.schema import AlgorithmSection, Config
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.trainer import Trainer
from apex_zmq.networks.weights import Weights
from apex_zmq.system import watchdog

log = logging.getLogger(__name__)

_PASSES, _LEAST_UPDATES, _MOST_UPDATES = 100, 1_500, 5_000
_SHARED_KEYS = {"gamma", "clip_rewards", "reward_scale", "separate_value_network"}
_SHARED_KEYS |= {"normalize_observations", "normalize_returns"}


def clone(trainer: Trainer) -> Weights:
    """Returns the weights of the trainer's network after `bc` has trained it on the datasets."""
    own, config = trainer.algorithm, trainer.algorithm.config
    assert isinstance(own, PolicyGradient)
    keys = {name: getattr(config, name) for name in ("seed", "env", "network", "data")}
    algorithm = AlgorithmSection(name="bc", **own.settings.model_dump(include=_SHARED_KEYS))
    learner = config.learner.model_dump(include={"capture", "mixed_precision"})
    config = Bc.apply_defaults(Config(**keys, algorithm=algorithm, learner=learner))  # type: ignore[arg-type]
    with torch.random.fork_rng(devices=[]):
        cloning = Bc(config, own.spaces)
    cloning.network = own.network
    cloner = Trainer(cloning, trainer.device)
    pipeline = BatchPipeline(cloner)
    assert pipeline.dataset
    steps = pipeline.dataset.counts.size
    updates = _PASSES * steps // (config.learner.batch_size * cloning.window.trained)
    while cloner.updates < min(max(updates, _LEAST_UPDATES), _MOST_UPDATES):
        watchdog.beat()
        for batch in pipeline.draw(pipeline.dataset, [], batches=1):
            list(pipeline.train(batch))
    loss = cloner.take_statistics()["policy_loss"]
    log.info("cloned %d steps in %d updates, with a mean loss of %.3g", steps, cloner.updates, loss)
    return cloner.state()["network"]
