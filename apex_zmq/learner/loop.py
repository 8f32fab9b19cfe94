"""The learner's loop, for the learner program, the other ranks of a group and a serial run."""

from typing import Protocol

import torch

from apex_zmq.algorithms.learner_group import LearnerGroup
from apex_zmq.learner.batches import LoadedBatch


class Driver(Protocol):
    """What differs between the three."""

    def take_turn(self) -> int | None:
        """Does what is due between batches. Returns the run's steps, or None to end."""

    def next_batch(self) -> LoadedBatch | None:
        """Returns a batch if there is one. It may wait a moment, or do other work."""

    def train(self, batch: LoadedBatch, env_steps: int) -> None: ...


def train_until_stopped(driver: Driver, group: LearnerGroup) -> None:
    """Before each batch the learners agree, so that none waits alone in a collective call."""
    batch = None
    while True:
        env_steps = driver.take_turn()
        is_going = env_steps is not None
        batch = batch or (driver.next_batch() if is_going else None)
        is_ready, env_steps = batch is not None, env_steps or 0
        if group.size > 1:
            said = group.gather(torch.tensor([is_ready, is_going, env_steps]))
            is_ready, is_going = said[:, :2].all(0).tolist()
            env_steps = int(said[0, 2])
        if not is_going:
            return
        if is_ready and batch:
            driver.train(batch, env_steps)
            batch = None
