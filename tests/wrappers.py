"""Wrappers of each kind of environment, and functions that apply them."""

import gymnasium as gym
import numpy as np
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper


class Blindfold(gym.ObservationWrapper):
    def observation(self, observation):
        return 0 * observation


class Freeze(gym.Wrapper):
    """Shows an episode's first observation throughout."""

    def reset(self, **arguments):
        self.first, info = self.env.reset(**arguments)
        return self.first, info

    def step(self, action):
        return self.first, *self.env.step(action)[1:]


class DeadSensor(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        parts = {"state": env.observation_space, "sonar": gym.spaces.Box(0, 1, (2,))}
        self.observation_space = gym.spaces.Dict(parts)

    def observation(self, observation):
        return {"state": observation, "sonar": np.ones(2, np.float32)}


class Noisy(gym.ObservationWrapper):
    """It counts its calls, and draws from a generator that no reset seeds."""

    def __init__(self, env, source):
        super().__init__(env)
        self.source, self.own, self.calls = source, np.random.default_rng(1), 0

    def observation(self, observation):
        self.calls += 1
        rng = {"own": self.own, "global": np.random, "new": np.random.default_rng()}[self.source]
        return observation + rng.normal()


class Centred(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class Fading(gym.vector.VectorRewardWrapper):
    steps = 0

    def rewards(self, rewards):
        self.steps += 1
        return rewards / self.steps


class FadingInParallel(BaseParallelWrapper):
    steps = 0

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        self.steps += 1
        return observations, {agent: x / self.steps for agent, x in rewards.items()}, *rest


class FadingInTurns(BaseWrapper):
    steps = 1

    def step(self, action):
        self.steps += 1
        self.env.step(action)

    def last(self, observe=True):
        observation, reward, *rest = self.env.last(observe)
        return observation, reward / self.steps, *rest


def normalized_pole(frozen=False):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env.update_running_mean = not frozen
    return env


def normalized_poles(num_envs):
    return gym.vector.SyncVectorEnv(normalized_pole for _ in range(num_envs))


def centred_poles(num_envs, mode):
    return gym.make_vec("CartPole-v1", num_envs, mode, wrappers=[Centred])
