"""Games of one decision, in which the better policy is known."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv


class Duel(ParallelEnv):
    """The higher of the two moves at step `decisive` wins. The game lasts `length` steps.

    With `bet`, the higher move earns 9 in one game of four, and otherwise loses 1.
    """

    metadata = {}
    possible_agents = ["left", "right"]

    def __init__(self, length=1, decisive=1, bet=False):
        self.length, self.decisive, self.bet = length, decisive, bet

    def observation_space(self, agent):
        return gym.spaces.Discrete(1)

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = self.possible_agents, 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.time += 1
        stake = (9 if self.rng.random() < 0.25 else -1) if self.bet else 1
        won = stake * (actions["left"] - actions["right"]) * (self.decisive in (self.time, "all"))
        is_over = self.time == self.length
        self.agents = [] if is_over else self.agents
        rewards, ends = {"left": won, "right": -won}, dict.fromkeys(actions, is_over)
        return dict.fromkeys(actions, 0), rewards, ends, {}, {}
