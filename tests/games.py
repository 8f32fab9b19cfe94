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


class Pension(ParallelEnv):
    """The retiree leaves at the first of four steps with 2, and is paid 5 at the last.

    It may come back at the third. The game overwrites its one observation.
    """

    metadata = {}
    possible_agents = ["worker", "retiree"]

    def __init__(self, returns=False):
        self.returns, self.shown = returns, np.zeros(1, np.float32)

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.shown[0], self.agents = 0, [*self.possible_agents]
        return dict.fromkeys(self.agents, self.shown), {}

    def step(self, actions):
        self.shown += 1
        time = int(self.shown[0])
        self.agents = ["worker"] * (time < 4) + ["retiree"] * (self.returns and time == 3)
        paid = {1: {"retiree": 2}, 2: {"retiree": 1} if self.returns else {}, 4: {"retiree": 5}}
        ended = {agent: agent not in self.agents for agent in actions}
        shown = dict.fromkeys([*actions, *self.agents], self.shown)
        return shown, {"worker": 1, **paid.get(time, {})}, ended, {}, {}


class PensionInTurns(AECEnv):
    """The retiree moves once and leaves with 2. The worker then moves twice, and it is paid 5."""

    metadata = {}
    possible_agents = Pension.possible_agents
    observation_space, action_space = Pension.observation_space, Pension.action_space

    def observe(self, agent):
        return np.float32([self.moves])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = [*self.possible_agents], "retiree", 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self.agents.remove(agent)
            self.agent_selection = "worker"
            return
        self.moves += 1
        self.terminations[agent] = self.moves != 2
        self._cumulative_rewards["retiree"] += {1: 2, 3: 5}.get(self.moves, 0)


class Roles(ParallelEnv):
    """All see the same, and each is paid for naming its own number. The judge has other spaces."""

    metadata = {}

    def __init__(self, judge=False, workers=2):
        self.possible_agents = [*(f"worker_{n}" for n in range(workers)), *["judge"] * judge]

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
