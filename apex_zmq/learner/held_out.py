"""Measures an offline run's loss on episodes that it does not train on."""

import torch

from apex_zmq import algorithms
from apex_zmq.learner.feed.loader import Loader
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.prioritized import PrioritizedTable

_BATCHES = 8


class HeldOutLoss:
    """A copy of the learner makes updates on the same batches each time, at a learning rate of 0.

    So the loss is the very one that is trained on, whatever the algorithm.
    """

    def __init__(self, trainer: Trainer, table: PrioritizedTable) -> None:
        config = trainer.algorithm.config
        eager = config.learner.model_copy(update={"capture": False})
        config = config.model_copy(update={"learner": eager})
        with torch.random.fork_rng(devices=[]):
            self._judge = Trainer(
                algorithms.build(config, trainer.algorithm.spaces), trainer.device
            )
        self._trainer = trainer
        self._loader = Loader(self._judge, prepares_ahead=False)
        self._batches = self._loader.load(table.sample(_BATCHES * config.learner.batch_size))

    def measure(self, env_steps: int) -> float:
        judge, loader = self._judge, self._loader
        judge.restore(self._trainer.state(), updates=0)
        judge.context.schedule.advance_to(env_steps)  # type: ignore[attr-defined]
        judge.context.schedule["learning_rate"].zero_()
        with torch.random.fork_rng(devices=[]):  # which a user's dropout would draw from
            for batch in self._batches:
                list(
                    judge.train(
                        loader.prepare(loader.unload(batch.payload, batch.writes)), env_steps
                    )
                )
        return judge.take_statistics()["loss"]
