"""Small PettingZoo environments whose right results are known."""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv


class Shifts(ParallelEnv):
    """Agent i is there from time i to time i + 2, and earns 10 ** i at each step.

    The first terminates, the second leaves without a word, and the third is truncated.
    """

    metadata = {}
    possible_agents = ["early", "middle", "late"]

    def __init__(self, fails_at=None):
        self.fails_at, self.steps = fails_at, 0

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early"]
        return self._observe(self.agents), {"early": {}}

    def step(self, actions):
        assert [*actions] == self.agents
        self.time, self.steps, before = self.time + 1, self.steps + 1, self.agents
        assert self.steps != self.fails_at, "the game broke"
        self.agents = [a for i, a in enumerate(self.possible_agents) if i <= self.time < i + 2]
        shown = [a for a in {*before, *self.agents} if (a, self.time) != ("middle", 3)]
        rewards = {agent: 10 ** self.possible_agents.index(agent) for agent in before}
        ends = {"early": self.time == 2}, {"late": self.time == 4}
        return self._observe(shown), rewards, *ends, {}

    def _observe(self, agents):
        return {a: np.float32([self.possible_agents.index(a), self.time]) for a in agents}


class Roles(ParallelEnv):
    """All see the same, and each is paid for naming its own number. The judge has other spaces."""

    metadata = {}

    def __init__(self, judge=False):
        self.possible_agents = ["worker_0", "worker_1", *["judge"] * judge]

    def observation_space(self, agent):
        return gym.spaces.Discrete(1)

    def action_space(self, agent):
        return gym.spaces.Discrete(9 if agent == "judge" else 2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards = {a: n if a == "judge" else float(a.endswith(str(n))) for a, n in actions.items()}
        self.agents = []
        return dict.fromkeys(actions, 0), rewards, dict.fromkeys(actions, True), {}, {}


def eight(observation, agent):
    return 8


class Nim(AECEnv):
    """Each takes one or two of the stones, and whoever takes the last wins. Masks are in `info`."""

    metadata = {"render_modes": ["rgb_array"]}
    possible_agents = ["first", "second"]

    def __init__(self, stones=4, render_mode=None):
        self.start, self.render_mode = stones, render_mode

    def observation_space(self, agent):
        return gym.spaces.Discrete(self.start + 1)

    def action_space(self, agent):
        return gym.spaces.Discrete(2, start=1)

    def observe(self, agent):
        return self.stones

    def render(self):
        return np.full((32, 32, 3), 20 * self.stones, np.uint8)

    def reset(self, seed=None, options=None):
        self.agents, self.stones = [*self.possible_agents], self.start
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self._pass_to("first")

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        assert 1 <= action <= min(2, self.stones)
        self.stones -= action
        self._pass_to(other := "second" if mover == "first" else "first")
        if not self.stones:
            self.rewards, self.terminations = {mover: 1, other: -1}, {mover: True, other: True}
            self._accumulate_rewards()

    def _pass_to(self, agent):
        self.agent_selection, self.infos = agent, {each: {} for each in self.agents}
        if self.stones:
            self.infos[agent] = {"action_mask": np.int8([1, self.stones > 1])}


def take_one(observation, agent):
    return 1


def perfect_nim(observation, agent):
    return observation["observation"] % 3 or 1


def take_two(observation, agent):
    """Does so even where only one stone is left."""
    return 2


def forgetful(observation):
    return 0
