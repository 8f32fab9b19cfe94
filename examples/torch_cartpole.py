"""CartPole as a batched simulator in torch, which resets a finished environment within the step."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv


class TorchCartPole(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device = num_envs, device
        self.generator = torch.Generator(device)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state = self._starts()
        self.steps = torch.zeros(self.num_envs, device=self.device)
        return self.state, {}

    def step(self, actions):
        position, speed, angle, spin = self.state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        push = (20.0 * actions - 10.0 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        change = torch.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn], 1)
        final, self.steps = self.state + 0.02 * change, self.steps + 1
        terminated = (final[:, 0].abs() > 2.4) | (final[:, 2].abs() > 0.2094)
        truncated = self.steps >= 500
        ended = terminated | truncated
        self.state = torch.where(ended[:, None], self._starts(), final)
        self.steps *= ~ended
        return self.state, torch.ones_like(position), terminated, truncated, {"final_obs": final}

    def _starts(self):
        return (
            torch.rand(self.num_envs, 4, generator=self.generator, device=self.device) / 10 - 0.05
        )
