"""The training loop, shared by the learner, its data-parallel ranks and a one-process run."""

from typing import Protocol

import torch

from apex_zmq.algorithms.learner_group import LearnerGroup
from apex_zmq.learner.feed.loader import LoadedBatch


class Driver(Protocol):
    """The steps of the loop, which each of its users implements in its own way."""

    def take_turn(self) -> int | None:
        """Does the periodic work between batches. Returns the run's env_steps, or None to end."""

    def next_batch(self) -> LoadedBatch | None:
        """Returns a batch if there is one. It may wait a moment, or do other work."""

    def train(self, batch: LoadedBatch, env_steps: int) -> None: ...


def train_until_stopped(driver: Driver, group: LearnerGroup) -> None:
    """Trains until a driver ends the run.

    Several learners first agree that each has a batch and that the run goes on, so that none of
    them waits alone in a collective call.
    """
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
