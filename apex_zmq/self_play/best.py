"""Decides whether an evaluation's weights become the best checkpoint of a self-play run.

A score against fixed opponents soon saturates, while the play still improves. So the newest weights
win, unless their score, or their Elo rating against the pool of earlier versions, is clearly below
the highest so far. Against the last best alone, a chain of ties could lead downhill.
"""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from apex_zmq.config.evaluation import POOL_RETURN, RATING, WIN_MARGIN, EvaluationSettings
from apex_zmq.envs.games.win_margin import fixed_opponents_in
from apex_zmq.storage.score import Score
from apex_zmq.transport.records import Scores

_ERRORS = 2 * math.sqrt(2)  # standard errors of one mean, which make two of a difference of means
_SMALL_EFFECT = 0.2  # in standard deviations of one game; a larger drop is never a tie
_ELO_DEVIATION = 347.0  # the standard deviation of a rating that rests on one game
_LEAST_ELO = 100.0  # the smallest drop in rating that counts


class Marks(NamedTuple):
    """The best checkpoint's score, and the highest score and rating of any best checkpoint yet."""

    score: float
    top_score: float
    top_deviation: float | None = None  # the standard deviation of the games behind `top_score`
    top_rating: float | None = None
    pool_return: float | None = None  # in the evaluation that gave `top_rating`

    @classmethod
    def of(cls, counters: Mapping[str, Any]) -> "Marks":
        """Reads `Marks` from a checkpoint's metadata. An old one has only a score and rating."""
        score = Score.read(counters).value
        plain = {"score": score, "top_score": score, "top_rating": counters.get(RATING)}
        return cls(**counters.get("marks", plain))


def challenge(
    settings: EvaluationSettings, best: Mapping[str, Any], scores: Scores, scores_higher: bool
) -> Marks | None:
    """Returns new `Marks` if `scores` beat the checkpoint whose metadata is `best`, else None."""
    score, games = scores.score(settings.metric), len(scores.returns)
    assert score is not None
    deviation = _deviation(settings.metric, scores)
    own = Marks(score, score, deviation, scores.info.get(RATING), scores.info.get(POOL_RETURN))
    if not best or deviation is None:
        return own if scores_higher else None
    marks, sign = Marks.of(best), -1 if settings.minimize else 1
    theirs = deviation if marks.top_deviation is None else marks.top_deviation
    joint_deviation = math.sqrt((deviation**2 + theirs**2) / 2)
    tie = joint_deviation * min(_ERRORS / math.sqrt(games), _SMALL_EFFECT)
    if (lead := sign * (score - marks.top_score)) < -tie:
        return None
    if lead < 0:
        own = own._replace(top_score=marks.top_score, top_deviation=marks.top_deviation)
    if sign * (score - marks.score) > tie or marks.top_rating is None:
        return own
    if own.top_rating is not None and own.top_rating >= marks.top_rating:
        return own
    if _is_weaker_against_the_pool(own, marks, games):
        return None
    return own._replace(top_rating=marks.top_rating, pool_return=marks.pool_return)


def _is_weaker_against_the_pool(own: Marks, marks: Marks, games: int) -> bool:
    """Returns whether the rating has clearly dropped, and the return against the pool has too.

    A rating only counts wins, so it must not rule out a policy that wins less and earns more.
    """
    if own.top_rating is None or marks.top_rating is None:
        return False
    earned = own.pool_return, marks.pool_return
    if earned[0] is not None and earned[1] is not None and earned[0] >= earned[1]:
        return False
    drop = marks.top_rating - own.top_rating
    return drop > max(_ERRORS * _ELO_DEVIATION / math.sqrt(games), _LEAST_ELO)


def _deviation(metric: str, scores: Scores) -> float | None:
    """Returns the standard deviation of `metric` over episodes, or None if it is not known."""
    if metric == "return":
        return statistics.pstdev(scores.returns)
    if metric != f"info.{WIN_MARGIN}":
        return None
    info, names = scores.info, fixed_opponents_in(scores.info)
    rates = [(info[f"win_rate/{name}"], info[f"loss_rate/{name}"]) for name in names]
    variance = sum(won + lost - (won - lost) ** 2 for won, lost in rates)
    return math.sqrt(max(variance, 0)) / max(len(rates), 1)
