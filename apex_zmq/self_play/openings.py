"""Decides whether games against a network begin with a random move.

Two greedy policies repeat one game, and a random opening shows more of their play. But a random
move is not the policy's own, so it is used only where it varies the games without deciding them.
"""

from typing import NamedTuple

import numpy as np

TRIAL_ROUNDS = 4  # in each of them the policy plays every side once

_SHORT_GAME_MOVES = 5  # for each agent; in a game this short, one random move weighs much


class TrialGames(NamedTuple):
    """Games against one opponent. In a round the policy plays each side, after the same opening."""

    returns: np.ndarray  # [rounds, sides, seats]
    moves: np.ndarray  # [rounds, sides] of the agent that made the most
    leads: np.ndarray  # [rounds, sides] the policy's mean return, less that of its opponent


def is_opening_useful(plain: TrialGames, opened: TrialGames) -> bool:
    """Returns whether `plain` games repeat, and a random move does not decide the `opened` ones."""
    repeats = (plain.returns == plain.returns[0]).all() and (plain.moves == plain.moves[0]).all()
    opening_decides = (opened.returns == opened.returns[:, :1]).all()
    is_settled = plain.moves.max() <= _SHORT_GAME_MOVES and not np.isclose(plain.leads.sum(), 0)
    return bool(repeats and not opening_decides and not is_settled)


def shortened(openings: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Returns the number of random moves against each opponent, kept below the median game length.

    `moves` holds the [episodes, opponents] lengths of the games that have just been played.
    """
    usual = np.ceil(np.median(moves, axis=0)).astype(np.int64)
    return np.minimum(openings, np.maximum(usual - 1, 0))
