"""A lane shows some of the clients' episodes as a stepper's: those of training or of evaluation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from apex_zmq.envs.stepping.steppers import Stepper, Task
from apex_zmq.experience.rows import Step
from apex_zmq.external.protocol import Request


class Lane(Stepper):
    """Holds the rows that the server has put here, and passes their actions back to it."""

    is_external = True

    def __init__(self, task: Task, count: int, answer: Callable[["Lane", int, Any], None]) -> None:
        super().__init__(task, count)
        self.rows: dict[int, Request] = {}  # by slot, until `step` returns them
        self.wanted: set[int] = set()  # the slots that wait for an episode
        self.released: list[
            int
        ] = []  # whose episodes it has no more use for; the server takes these
        self.receive: Callable[[], None] = lambda: None  # has the server put more rows here
        self.is_partial = np.zeros(count, bool)
        self._answer, self._no_rows = answer, task.no_rows()

    def start(self, seeds: dict[int, int]) -> None:
        self.wanted |= seeds.keys()

    def abandon(self) -> None:
        self.wanted.clear()
        self.release(np.arange(self.count))

    def release(self, envs: np.ndarray) -> None:
        self.released += envs.tolist()

    def change(self, task: Task) -> bool:
        return True

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Sends the actions, or if there are none waits a moment for rows.

        Doing only one of the two lets the caller do its other work while no client is waiting.
        """
        if len(envs):
            for slot, action in zip(
                envs.tolist(), self.task.spaces.action.decode_each(actions), strict=True
            ):
                self._answer(self, slot, action)
        else:
            self.receive()
        if not self.rows:
            return self._no_rows
        slots, rows, self.rows = sorted(self.rows), self.rows, {}
        observation, reward, flags, info, *_ = zip(*map(rows.get, slots), strict=True)
        columns = np.array(observation), np.array(reward), np.array(flags, np.uint8)
        return Step(*columns, np.array(slots), np.array(info, float))

    def close(self) -> None:
        self.abandon()
