"""Small environments whose right answers are known. Configs name them as `tests.toys:NAME-v0`."""

import os
import signal
import subprocess
import sys
import time
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Script(gym.Env):
    """Pays `rewards` in turn, then ends. It shows the episode's number and the step's."""

    observation_space = Box(0, 1e6, (2,))

    def __init__(self, rewards=(1, 1, 1), terminate=False, numbered=True, continuous=False):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.rewards, self.terminate, self.numbered = rewards, terminate, numbered
        self.episode = -1
        self.view = np.zeros(2, np.float32)  # handed out again and again

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        end = self.t == len(self.rewards)
        reward = self.rewards[self.t - 1]
        return self.show(), reward, end and self.terminate, end and not self.terminate, {}

    def show(self):
        self.view[:] = (self.episode, self.t) if self.numbered else 1
        return self.view


class Tiring(Script):
    """Pays 10 in its first episode, and 4 less in each that follows."""

    def reset(self, *, seed=None, options=None):
        self.rewards = [6 - 4 * self.episode]
        return super().reset(seed=seed)


class Payer(Script):
    """Pays 1 or 100 a step, by the parity of its seed, and shows which."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rewards = [100 if seed % 2 else 1] * 5
        return super().reset(seed=seed)

    def show(self):
        return np.array([self.rewards[0], self.t], np.float32)


class Lives(Script):
    """Three lives of two steps. Each scores 7 on its first step."""

    def __init__(self, continuous=False):
        super().__init__(rewards=[7, 0] * 3, terminate=True, continuous=continuous)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"lives": 3}

    def step(self, action):
        return *super().step(action)[:4], {"lives": 3 - self.t // 2}


class Noise(gym.Env):
    """Random frames, in episodes of random length that end either way."""

    observation_space = Box(0, 255, (6, 6, 2), np.uint8)

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (2,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.15
        return self.show(), self.np_random.normal(), terminated, truncated, {}

    def show(self):
        return self.np_random.integers(256, size=(6, 6, 2), dtype=np.uint8)


class Match(gym.Env):
    """One step, which pays 1 for the action (-1, 0 or 1) that the observation shows."""

    action_space = Discrete(3, start=-1)

    def __init__(self, form="discrete"):
        self.form = form
        self.observation_space = {
            "discrete": Discrete(3, start=5),
            "float64": Box(0, 1, (3,), np.float64),
            "HW": Box(0, 255, (36, 39), np.uint8),
            "HWC": Box(0, 255, (36, 39, 3), np.uint8),
            "CHW": Box(0, 255, (3, 36, 39), np.uint8),
            "float HWC": Box(0, 1, (36, 39, 3), np.float64),
        }[form]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.show(), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        return self.show(), float(action == self.cue - 1), True, False, {}

    def show(self):
        if self.form == "discrete":
            return self.cue + 5
        view = np.zeros_like(self.observation_space.high)
        if self.form == "float64":
            view[self.cue] = 1
        else:
            rows = view.swapaxes(0, 1) if self.form == "CHW" else view
            rows[12 * self.cue : 12 * self.cue + 12] = self.observation_space.high.max()
        return view


class Recall(gym.Env):
    """Shows a cue, then nothing, and at the third step pays 1 for the cue's action."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0]), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


class Aim(gym.Env):
    """One step, which costs the distance from a goal. By default the cue needs normalizing."""

    observation_space = Box(-1, 1001, (1,))

    def __init__(self, space, cues=(1000, 1000.1)):
        self.cues = cues
        self.action_space = {
            "Box": Box(np.float32([10, -2]), np.float32([12, 0])),
            "MultiDiscrete": MultiDiscrete([3, 4], start=[10, -2]),
        }[space]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([self.cues[self.cue]]), {}

    def step(self, action):
        assert action in self.action_space
        goal = [(10, -1), (11, 0)][self.cue]
        return np.float32(self.cues[:1]), -float(abs(action - goal).sum()), True, False, {}


class Gamble(Script):
    """One step, which pays 0 or 10 equally often."""

    def __init__(self):
        super().__init__(rewards=[0], terminate=True, numbered=False)

    def step(self, action):
        self.rewards = [10 * self.np_random.integers(2)]
        return super().step(action)


class Positions(gym.ObservationWrapper):
    """CartPole with both velocities hidden."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1", disable_env_checker=True))
        space = self.env.observation_space
        self.observation_space = Box(space.low[::2], space.high[::2])

    def observation(self, observation):
        return observation[::2]


class Trouble(Script):
    """Goes wrong at its fiftieth step. With `once`, only if it is the first to make that file.

    It goes wrong at every step while the file `doom` exists.
    """

    def __init__(self, kind, once=None, doom=""):
        super().__init__(numbered=False)
        self.kind, self.once, self.doom, self.steps = kind, once, doom, 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps == 50 and self.once:
            try:
                os.mkdir(self.once)
            except FileExistsError:
                self.kind = None
        if self.steps >= 50 or os.path.exists(self.doom):
            match self.kind:
                case "raise":
                    raise OSError("the simulator is on fire")
                case "crash":
                    signal.raise_signal(signal.SIGSEGV)
                case "oom":
                    signal.raise_signal(signal.SIGKILL)
                case "exit":
                    sys.exit()
                case "eof":
                    raise EOFError("the simulator hung up")
                case "dawdle":
                    time.sleep(30)
                case "hang":
                    print("hanging", flush=True)
                    time.sleep(300)
                case "nan":
                    reward = float("nan")
        return observation, reward, *rest


for toy in (Script, Tiring, Payer, Lives, Noise, Match, Recall, Aim, Gamble, Trouble):
    gym.register(f"{toy.__name__}-v0", toy)
gym.register("Positions-v0", lambda: Positions())


class Panel(gym.Env):
    """Nested observations of every kind. An image and a vector each tell half of the best action.

    A masked action raises. With `source`, the mask is given that way.
    """

    metadata = {"render_modes": [], "render_fps": 10}

    def __init__(self, source="observation", side=4, steps=3, shuffled=False, actions="Discrete"):
        self.source, self.side, self.steps, self.shuffled = source, side, steps, shuffled
        self.action_space = {
            "Discrete": Discrete(5, start=-1),
            "MultiDiscrete": MultiDiscrete([5, 2], start=[-1, 0]),
            "Box": Box(np.float32([2, -np.inf]), np.float32([4, np.inf])),
        }[actions]
        self.choices = 7 if actions == "MultiDiscrete" else 5
        parts = {
            "state": Tuple(
                [Box(-9, 9, (3,), np.float64), Dict(dial=MultiDiscrete([2, 3], start=[4, 0]))]
            ),
            "camera": Box(0, 255, (3, side, side), np.uint8),
            "lamps": MultiBinary(3),
            "action": Discrete(2),
        }
        if source == "observation":
            parts["action_mask"] = Box(0, 1, (self.choices,))
        elif source == "method":
            self.action_masks = lambda: self.mask.astype(bool)
        self.observation_space = Dict(OrderedDict(reversed(parts.items())) if shuffled else parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def step(self, action):
        assert np.asarray(action, self.action_space.dtype) in self.action_space
        index = np.ravel(action)[0] + 1
        assert self.source == "none" or self.mask[index], "a masked action was taken"
        self.t, reward = self.t + 1, float(index == self.best)
        observation, info = self.show()
        return observation, reward, self.t == self.steps, False, {**info, "hit": {"last": reward}}

    def show(self):
        bright, high, shift = self.np_random.integers([2, 2, 4])
        self.best, self.mask = 2 * bright + high, np.ones(self.choices, np.float32)
        self.mask[(self.best + 1 + shift) % 5] = 0
        camera = np.full((3, self.side, self.side), 200 * bright, np.uint8)
        vector = np.array([2 * high - 1, self.t / 3, self.np_random.random()])
        parts = {
            "state": (vector, {"dial": np.array([4 + self.t % 2, self.t % 3])}),
            "camera": camera,
            "lamps": np.int8([0, 1, self.t % 2]),
            "action": self.t % 2,
        }
        if self.source == "observation":
            parts["action_mask"] = self.mask
        info = {"action_mask": self.mask} if self.source == "info" else {}
        return dict(reversed(parts.items())) if self.shuffled else parts, info


class Sleeper(Script):
    """Takes 5 ms a step, and shows its process's id and two global generators' draws."""

    observation_space = Box(0, 1e9, (3,))

    def step(self, action):
        time.sleep(0.005)
        return *super().step(action)[:4], {"unpicklable": sys.stdout}

    def show(self):
        return np.float32([os.getpid(), np.random.random(), torch.rand(())])


class Spawner(Script):
    """Has a process of its own, as a simulator's client does."""

    def __init__(self):
        super().__init__()
        self.simulator = subprocess.Popen(["sleep", "300"])

    def close(self):
        self.simulator.kill()


class Doubled(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor
