"""CartPole behind the waits of a remote simulator. Every system's environment imports this."""

import time

import gymnasium as gym

STEP_SECONDS, RESET_SECONDS = 0.01, 1.0


class LaggyCartPole(gym.Wrapper):
    """A step's wait is log-normal, with a mean of STEP_SECONDS and a long tail."""

    def __init__(self, *_, **__):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(STEP_SECONDS * self.np_random.lognormal(mean=-0.5, sigma=1))
        return super().step(action)

    def reset(self, *, seed=None, options=None):
        time.sleep(RESET_SECONDS)
        return super().reset(seed=seed, options=options)
