"""Fixed opponents for PettingZoo's board games. Each takes an observation and the agent's name."""

import functools

import numpy as np

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def minimax(observation, agent):
    """Plays tic-tac-toe perfectly, and chooses at random among the best moves."""
    planes = observation["observation"].reshape(9, 2)
    own, other = (frozenset(np.flatnonzero(plane).tolist()) for plane in planes.T)
    values = {move: -_value(other, own | {move}) for move in {*range(9)} - own - other}
    best = [move for move, value in values.items() if value == max(values.values())]
    return int(np.random.choice(best))


@functools.cache
def _value(own, other):
    """Returns the outcome under perfect play, for the player who is to move."""
    if any(other.issuperset(line) for line in _LINES):
        return -1
    return max((-_value(other, own | {move}) for move in {*range(9)} - own - other), default=0)


def take_or_block(observation, agent):
    """Plays Connect Four: it wins at once, or else blocks such a win, or else moves at random."""
    board, columns = observation["observation"], np.flatnonzero(observation["action_mask"])
    landing = 5 - board.sum(axis=(0, 2))
    for stones in (board[..., 0], board[..., 1]):
        for column in columns:
            if _makes_four(stones, landing[column], column):
                return int(column)
    return int(np.random.choice(columns))


def _makes_four(stones, row, column):
    def run(down, across):
        r, c = row + down, column + across
        length = 0
        while 0 <= r < 6 and 0 <= c < 7 and stones[r, c]:
            r, c, length = r + down, c + across, length + 1
        return length

    return any(run(d, a) + run(-d, -a) >= 3 for d, a in ((0, 1), (1, 0), (1, 1), (1, -1)))
