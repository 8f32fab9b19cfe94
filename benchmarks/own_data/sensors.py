"""A task whose policy has noisy sensors, and whose simulator knows the true state."""

import gymnasium as gym
import numpy as np


class NoisySensors(gym.ObservationWrapper):
    """Adds Gaussian noise of the given deviations. With `state`, the true values are a part too."""

    def __init__(self, env, deviations, state):
        super().__init__(env)
        self.deviations, self.names = np.array(deviations), ["sensors", *["state"] * state]
        box = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.observation_space = gym.spaces.Dict(dict.fromkeys(self.names, box))

    def observation(self, observation):
        parts = self.np_random.normal(observation, self.deviations), observation
        return {name: np.float32(part) for name, part in zip(self.names, parts, strict=False)}


def noisy_hopper(state=True):
    """Its five positions are off by about 0.05, and its six velocities by about 1."""
    return NoisySensors(gym.make("Hopper-v5"), [0.05] * 5 + [1.0] * 6, state)
