"""Goal tasks for hindsight replay: flipping bits, and the reward of EnvPool's Fetch tasks."""

import gymnasium as gym
import numpy as np


class Bits(gym.Env):
    """Flip one bit at each step, until all match a random goal (Andrychowicz et al., 2017)."""

    def __init__(self, bits=15):
        self.bits, self.action_space = bits, gym.spaces.Discrete(bits)
        parts = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({p: gym.spaces.MultiBinary(bits) for p in parts})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        is_success = reward == 0
        return (
            self._observe(),
            reward,
            is_success,
            self.time == self.bits,
            {"is_success": is_success},
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(-1)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self):
        state = self.state.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": self.goal}


def within_5_cm(achieved_goal, desired_goal, info):
    return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.05)
