"""Elo ratings: a lead of 400 points means odds of 10 to 1. A draw counts as half a win."""

import numpy as np

_SCALE = 400.0
_FARTHEST = 4000.0  # the search goes this far from the opponents, beyond any real lead


def performance_rating(opponent_ratings: np.ndarray, outcomes: np.ndarray) -> float:
    """Returns the most likely rating of a player with these outcomes, each 1, 0 or -1.

    One draw against the average opponent is added, so that winning every game has a finite rating.
    """
    ratings = np.append(opponent_ratings, np.mean(opponent_ratings))
    points = (np.append(outcomes, 0) + 1).sum() / 2
    low, high = ratings.min() - _FARTHEST, ratings.max() + _FARTHEST
    while high - low > 0.01:
        middle = (low + high) / 2
        expected = (1 / (1 + 10 ** ((ratings - middle) / _SCALE))).sum()
        low, high = (middle, high) if expected < points else (low, middle)
    return float(low + high) / 2
