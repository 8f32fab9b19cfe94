"""A winding corridor that exploration alone does not get through, and a slow demonstrator."""

import gymnasium as gym
import numpy as np

MOVES = np.float32([[1, 0], [0, 1], [-1, 0], [0, -1]])
SPEED, DOOR = 0.3, 1.0


class Maze(gym.Env):
    """Lanes of 5 by 1, joined by doors at alternate ends. Every step costs 1, until the last lane.

    It observes its position, its height within the lane, and where that lane's door is. A move into
    a wall slides along it.
    """

    observation_space = gym.spaces.Box(0, np.inf, (4,))

    def __init__(self, lanes=10, discrete=False):
        self.lanes, self.discrete = lanes, discrete
        self.action_space = gym.spaces.Discrete(4) if discrete else gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(0.1, 0.9, 2).astype(np.float32), 0
        return self._observe(), {}

    def step(self, action):
        move = MOVES[action] if self.discrete else np.clip(action, -1, 1)
        x, y = self.position + SPEED * move
        x, lanes = np.clip(x, 0, 5), (int(self.position[1]), int(y))
        is_open = lanes[0] == lanes[1] or abs(x - _door(min(lanes))) < DOOR / 2
        self.position = np.float32([x, y if y > 0 and is_open else self.position[1]])
        self.time += 1
        is_out = self.position[1] >= self.lanes
        return self._observe(), -1.0, is_out, self.time == 50 * self.lanes, {"is_success": is_out}

    def _observe(self):
        x, y = self.position
        return np.float32([x, y, y % 1, _door(int(y))])


def _door(lane):
    return DOOR / 2 if lane % 2 else 5 - DOOR / 2


def _heading(observation):
    x, _, height, door = observation
    return np.array([door - x, 1.0 if abs(door - x) < DOOR / 3 else 0.5 - height])


def demonstrate(observation):
    """Steers for the next door, at half the speed and with an unsteady hand."""
    heading = _heading(observation)
    return np.clip(0.5 * heading / abs(heading).max() + np.random.normal(0, 0.2, 2), -1, 1)


def demonstrate_moves(observation):
    """The same for `discrete`, where one move in four is random."""
    is_random = np.random.random() < 0.25
    return np.random.randint(4) if is_random else int((MOVES @ _heading(observation)).argmax())
