"""Adds up the returns, lengths and outcomes of evaluation games that are played side by side."""

import numpy as np

from apex_zmq.config.evaluation import CURRENT, POOL
from apex_zmq.envs.games.lineups import IS_OPPONENT, OUTCOME, RESULTS
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.episodes import Episodes
from apex_zmq.experience.rows import FIRST, Step


class Tally:
    """Counts an episode as one game against each opponent, in neighbouring environments.

    Without self-play it is one game. The learning side is the agents that the evaluated policy
    plays, and a seat is an agent's index in its game.
    """

    def __init__(self, envs: Environments, episodes: int) -> None:
        assert envs.lineups
        self.games = episodes * len(envs.lineups.opponents)
        self.faulted = 0  # how many games a fault has made start again
        self.is_over = np.arange(envs.count) >= self.games
        self.outcomes = np.zeros(envs.count)  # a game that is cut short counts as a draw
        self._envs, self._opponents = envs, envs.lineups.opponents
        self._has_ended = np.zeros(envs.count, bool)
        self._returns = np.zeros(envs.slots)
        self._lengths = np.zeros(envs.slots, np.int64)
        self._has_played = np.zeros(envs.slots, bool)  # whether the learning policy has
        self._info = np.full((envs.slots, len(envs.metrics)), np.nan)
        self._other_returns = np.full((envs.count, len(envs.agent_metrics) - envs.seats), np.nan)

    def add(self, step: Step, tags: np.ndarray) -> np.ndarray:
        """Counts a step. Returns, for each agent in it, how many moves it has made in its game."""
        failed = self._envs.failed[~self.is_over[self._envs.failed // self._envs.seats]]
        if len(failed):  # a game that a fault has cut starts again
            self.faulted += len(failed) // self._envs.seats
            self._returns[failed], self._lengths[failed] = 0, 0
            self._has_played[failed], self._info[failed] = False, np.nan
        slots, is_last = step.envs, np.isfinite(tags[:, OUTCOME])
        self._returns[slots] += step.reward
        self._lengths[slots] += (step.flags & FIRST) == 0
        self._has_played[slots] = tags[:, IS_OPPONENT] == 0
        self._info[slots] = np.where(np.isfinite(step.info), step.info, self._info[slots])
        for game, returns in self._envs.other_returns.items():
            if not self.is_over[game]:
                self._other_returns[game] = returns
        ended = slots[is_last] // self._envs.seats
        self.outcomes[ended], self._has_ended[ended] = tags[is_last, OUTCOME], True
        return self._lengths[slots]

    def close_ended(self, max_steps: int) -> np.ndarray:
        """Returns the games that are over: they have ended, or an agent has made `max_steps`."""
        longest = self._lengths.reshape(self._envs.count, -1).max(axis=1)
        self.is_over |= self._has_ended | (longest >= max_steps)
        return np.flatnonzero(self.is_over)

    @property
    def capped(self) -> int:
        """Returns how many games were cut short by the limit on steps."""
        return int((self.is_over & ~self._has_ended)[: self.games].sum())

    @property
    def moves(self) -> np.ndarray:
        """Returns the [episodes, opponents] moves of the agent that made the most in each game."""
        return self._by_seat(self._lengths).max(axis=2)

    @property
    def own_returns(self) -> np.ndarray:
        """Returns the learning side's [episodes, opponents] mean returns."""
        return self._side_returns(self._has_played)

    @property
    def seat_returns(self) -> np.ndarray:
        """Returns each agent's return in each game, as [episodes, opponents, seats]."""
        return self._by_seat(self._returns)

    @property
    def leads(self) -> np.ndarray:
        """Returns the learning side's [episodes, opponents] mean returns, less the other sides'."""
        return self.own_returns - self._side_returns(~self._has_played)

    def episodes(self) -> Episodes:
        """Returns the episodes begun. Games against past versions count only in win rates."""
        envs = self._envs
        is_fixed = np.array([name != POOL for name in self._opponents])
        is_own = self._by_seat(self._has_played) & is_fixed[:, None]
        lengths = (self._by_seat(self._lengths) * is_own).max(axis=(1, 2))
        values, outcomes = self._by_seat(self._info), self._by_game(self.outcomes)
        info = _mean(values, np.isfinite(values) & is_own[..., None], axis=(1, 2))
        for index, name in enumerate(self._opponents):
            for result, outcome in RESULTS.items() if name != CURRENT else ():
                info[:, envs.metrics.index(f"{result}/{name}")] = outcomes[:, index] == outcome
        info = np.hstack([info, *self._agent_returns(is_own, is_fixed)])
        returns = self.own_returns[:, is_fixed].mean(axis=1)
        has_begun = (lengths > 0) | self._by_game(self.is_over).all(axis=1)
        return Episodes(
            np.flatnonzero(has_begun), *(x[has_begun] for x in (returns, lengths, info))
        )

    def _agent_returns(self, is_own: np.ndarray, is_fixed: np.ndarray) -> list[np.ndarray]:
        """Returns the [episodes, agents] returns of the learning agents, and of the others."""
        shape = (len(is_own), len(is_fixed), self._other_returns.shape[1])
        others = self._other_returns[: self.games].reshape(shape)
        return [
            _mean(self.seat_returns, is_own, axis=(1,)),
            _mean(others, np.isfinite(others) & is_fixed[:, None], axis=(1,)),
        ]

    def _side_returns(self, is_on_side: np.ndarray) -> np.ndarray:
        means = _mean(self.seat_returns, self._by_seat(is_on_side), axis=(2,))
        return np.nan_to_num(means)

    def _by_game(self, values: np.ndarray) -> np.ndarray:
        """Takes a value for each environment, and returns [episodes, opponents]."""
        return values[: self.games].reshape(-1, len(self._opponents))

    def _by_seat(self, values: np.ndarray) -> np.ndarray:
        """Reshapes values for each agent of each game to [episodes, opponents, seats, ...]."""
        opponents, seats = len(self._opponents), self._envs.seats
        shape = (self.games // opponents, opponents, seats, *values.shape[1:])
        return values[: self.games * seats].reshape(shape)


def _mean(values: np.ndarray, is_counted: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    """Returns the mean of the values that are counted, or NaN where none is."""
    with np.errstate(invalid="ignore"):
        return np.where(is_counted, values, 0).sum(axis=axis) / is_counted.sum(axis=axis)
