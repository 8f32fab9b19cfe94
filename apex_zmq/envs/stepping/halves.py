"""Two halves of an actor's Atari games take turns: one steps while the actor acts for the other."""

import numpy as np

from apex_zmq.envs.stepping.batched import BatchedStepper
from apex_zmq.envs.stepping.steppers import Stepper, Task
from apex_zmq.experience.rows import Step


class Halves(Stepper):
    """Each `step` starts the half that has just got its actions, and returns the other's results.

    The halves alternate strictly, whatever their speed. Each has its own emulator and fails alone.
    """

    def __init__(self, task: Task, count: int) -> None:
        super().__init__(task, count)
        self._firsts = (0, count - count // 2)
        self._halves = BatchedStepper(task, self._firsts[1]), BatchedStepper(task, count // 2)
        self._turn = 1  # the half whose rows were returned last

    def start(self, seeds: dict[int, int]) -> None:
        for first, half in zip(self._firsts, self._halves, strict=True):
            own = range(first, first + half.count)
            half.start({env - first: seed for env, seed in seeds.items() if env in own})

    def abandon(self) -> None:
        self._turn = 1
        for half in self._halves:
            half.abandon()

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        if len(envs):
            self._halves[self._turn].begin_step(envs - self._firsts[self._turn], actions)
        self._turn = 1 - self._turn
        first, half = self._firsts[self._turn], self._halves[self._turn]
        step = half.step(envs[:0], actions[:0])
        self.faults += [fault._replace(env=first + fault.env) for fault in half.faults]
        half.faults.clear()
        return step._replace(envs=step.envs + first)

    def close(self) -> None:
        for half in self._halves:
            half.close()
