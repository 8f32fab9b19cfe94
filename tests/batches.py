"""Batched simulators, and functions that build environments."""

import functools

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class Clock(gym.Env):
    """It observes its name, its episode and its step, and pays 1, 2, 4 and so on.

    The odd steps allow only the action 1, and the even ones only 0, if it is `masked`.
    """

    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, name=0, masked=False, render_mode=None):
        self.name, self.masked, self.render_mode, self.episode = name, masked, render_mode, -1
        self.metadata = {**self.metadata}

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self._observe()

    def step(self, action):
        assert not self.masked or action == self.time % 2
        self.time += 1
        observation, info = self._observe()
        ended, is_limit = self.time == 3 + self.name, self.episode % 2 == 0
        return observation, 2.0 ** (self.time - 1), ended and not is_limit, ended and is_limit, info

    def render(self):
        return np.full((32, 32, 3), 20 * self.time, np.uint8)

    def _observe(self):
        mask = {"action_mask": np.eye(2, dtype=np.int8)[self.time % 2]} if self.masked else {}
        return np.float32([self.name, self.episode, self.time]), {"time": self.time, **mask}


def clocks(num_envs, mode="NextStep", masked=False, render_mode=None):
    makers = [lambda name=name: Clock(name, masked, render_mode) for name in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


class ClockWithAMethod(Clock):
    def action_masks(self):
        return [self.time % 2 == 0, self.time % 2 == 1]

    def _observe(self):
        return super()._observe()[0], {}


def clocks_with_a_method(num_envs, kind, mode):
    def make(name):
        return gym.wrappers.TimeLimit(ClockWithAMethod(name, masked=True), 99)

    makers = [functools.partial(make, name) for name in range(num_envs)]
    return getattr(gym.vector, kind)(makers, autoreset_mode=mode)


def three_clocks():
    return clocks(3, "SameStep")


def one_clock(name=1):
    return Clock(name)


def nothing():
    return 7


class TorchClocks(VectorEnv):
    """The same clocks in torch. It overwrites its one observation tensor."""

    single_observation_space, single_action_space = Clock.observation_space, Clock.action_space

    def __init__(self, num_envs, mode="SameStep", declares=True, final_key="final_obs"):
        self.num_envs, self.mode, self.final_key = num_envs, AutoresetMode(mode), final_key
        self.metadata = {"autoreset_mode": self.mode} if declares else {}

    def reset(self, *, seed=None, options=None):
        if options is None:
            self.state = torch.zeros(self.num_envs, 3)
            self.state[:, 0], self.ended = torch.arange(self.num_envs), self.state[:, 1] > 0
        else:
            self._restart(torch.from_numpy(options["reset_mask"]))
        return self.state, {"time": self.state[:, 2].clone()}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        state, reward = self.state, 2.0 ** self.state[:, 2]
        state[:, 2] += 1
        if self.mode == AutoresetMode.NEXT_STEP:
            self._restart(self.ended)
        self.ended, is_limit = state[:, 2] == 3 + state[:, 0], state[:, 1] % 2 == 0
        flags, info = (self.ended & ~is_limit, self.ended & is_limit), {}
        if self.mode == AutoresetMode.SAME_STEP and self.ended.any():
            info = {self.final_key: state.clone(), "final_info": {"time": state[:, 2].clone()}}
            self._restart(self.ended)
        return state, reward, *flags, {"time": state[:, 2].clone(), **info}

    def _restart(self, rows):
        self.state[rows, 1] += 1
        self.state[rows, 2] = 0


gym.register(
    "OnlyClocks-v0", vector_entry_point="tests.batches:clocks", kwargs={"mode": "Disabled"}
)
