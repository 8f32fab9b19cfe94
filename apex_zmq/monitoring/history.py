"""The past returns that the health warnings keep, to judge whether the return has risen."""

import math
import statistics
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

LEAST_EPISODES = 20
STANDARD_ERRORS = 6  # by which two means of returns must differ, since many are compared
_LEAST_FIRST_EPISODES = 3


class Mean(BaseModel):
    value: float
    deviation: float  # the standard deviation of one return
    episodes: int

    @classmethod
    def of(cls, returns: Collection[float]) -> "Mean":
        value = statistics.fmean(returns)
        deviation = math.sqrt(statistics.fmean((x - value) ** 2 for x in returns))
        return cls(value=value, deviation=deviation, episodes=len(returns))

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.episodes)


class History(BaseModel):
    """What the warnings know of the run so far. It is saved in the last checkpoint."""

    largest_reward: float = 0.0  # as an absolute value
    largest_bonus: float = 0.0  # the largest entropy bonus, which SAC's values include
    returns_differ: bool = False
    began_trained: bool = False  # if so, the first episodes were not random play
    random_play: Mean | None = None
    first_return: float | None = None
    best_return: float | None = None
    deviation: float = 0.0  # the largest standard error of a mean of returns
    highest_entropy: float | None = None
    episodes: int = 0
    steps_at_episode: int = 0  # when the count of episodes last grew
    curriculum: dict[str, Any] = {}

    @property
    def start(self) -> float:
        """Returns the return of random play, or failing that the first mean that was reported."""
        return self.random_play.value if self.random_play else self.first_return or 0.0

    def error_of_lead(self, error: float) -> float:
        """Returns the standard error of a mean return minus `start`, given the mean's `error`."""
        return math.hypot(error, self.random_play.error if self.random_play else 0)

    def has_risen_to(self, value: float) -> bool:
        return value - self.start > STANDARD_ERRORS * self.error_of_lead(self.deviation)

    def add_returns(self, report: Mapping[str, Any], returns: Collection[float]) -> None:
        """Updates the history from a line of metrics and the returns of the latest episodes."""
        evidence = report["evidence"]
        self.returns_differ |= evidence["returns_differ"] or len({*returns}) > 1
        known = self.random_play.episodes if self.random_play else _LEAST_FIRST_EPISODES - 1
        if (episodes := evidence["first_episodes"]) > known and not self.began_trained:
            value, deviation = evidence["first_return"], evidence["first_deviation"]
            self.random_play = Mean(value=value, deviation=deviation, episodes=episodes)
        if report["curriculum"] != self.curriculum:  # another task has other returns
            self.curriculum, self.first_return, self.best_return = report["curriculum"], None, None
            if self.episodes:
                self.began_trained, self.random_play = True, None
        elif len(returns) >= LEAST_EPISODES:
            mean = Mean.of(returns)
            self.first_return = mean.value if self.first_return is None else self.first_return
            self.best_return = highest(self.best_return, mean.value)
            self.deviation = max(self.deviation, mean.error)
        if report["episodes"] != self.episodes:
            self.episodes, self.steps_at_episode = report["episodes"], report["env_steps"]


def highest(known: float | None, value: float) -> float:
    return value if known is None else max(known, value)
