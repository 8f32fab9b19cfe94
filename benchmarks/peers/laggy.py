"""CartPole behind the waits of a remote simulator. Every system's environment imports this.

The simulators keep the record themselves, so that every system is measured alike.
"""

import multiprocessing
import os
import time

import gymnasium as gym
import numpy as np

STEP_SECONDS, RESET_SECONDS = 0.01, 1.0
RECORD = "LAGGY_RECORD"  # the variable that names a file, to which every simulator appends
_STEPS_IN_A_LINE = 10


class LaggyCartPole(gym.Wrapper):
    """A step's wait is log-normal, with a mean of STEP_SECONDS and a long tail."""

    def __init__(self, *_, **__):
        super().__init__(gym.make("CartPole-v1"))
        self._steps = self._resets = 0

    def step(self, action):
        time.sleep(STEP_SECONDS * self.np_random.lognormal(mean=-0.5, sigma=1))
        self._steps += 1
        if self._steps == _STEPS_IN_A_LINE:
            with open(os.environ[RECORD], "ab", buffering=0) as record:
                record.write(b"%f %d %d\n" % (time.time(), self._steps, self._resets))
            self._steps = self._resets = 0
        return super().step(action)

    def reset(self, *, seed=None, options=None):
        time.sleep(RESET_SECONDS)
        self._resets += 1
        return super().reset(seed=seed, options=options)


def run_alone(envs, task, seconds, seed):
    """Runs each simulator in a process of its own, under a rule that balances the pole."""

    def play(number):
        env = LaggyCartPole()
        observation, _ = env.reset(seed=seed * envs + number)
        while time.time() < end:
            observation, _, *ended, _ = env.step(int(observation @ [0.02, 0.1, 1, 0.5] > 0))
            observation = env.reset()[0] if any(ended) else observation

    began = time.time()
    end, fork = began + 14, multiprocessing.get_context("fork")
    processes = [fork.Process(target=play, args=[number]) for number in range(envs)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return began, [[end - 8], [end]]


def usage(record, start, end, envs):
    """Returns the steps a second between two times, and the share of it that simulators worked."""
    times, *counts = np.loadtxt(record).T
    steps, resets = (each[(start < times) & (times <= end)].sum() for each in counts)
    busy = steps * STEP_SECONDS + resets * RESET_SECONDS
    return steps / (end - start), busy / (end - start) / envs
