"""Evaluates a policy in a PettingZoo game, where several agents share one episode."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from apex_zmq.agent import Agent
from apex_zmq.config.schema import POOL, RATING, is_scripted
from apex_zmq.envs.episodes import Episodes
from apex_zmq.envs.lineups import IS_OPPONENT, OUTCOME, RESULTS, Lineups
from apex_zmq.envs.pool import Environments
from apex_zmq.envs.spaces import random_actions
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed, generator
from apex_zmq.self_play.opponents import Opponents
from apex_zmq.self_play.rating import performance_rating
from apex_zmq.transport.records import Scores

_MEMBERS_AT_ONCE = 4


def make_evaluator(
    resolved: ResolvedConfig, *, render: bool = False, synchronous: bool = False, rated: bool = True
) -> Evaluator:
    """Unless it is `rated`, an evaluation of self-play leaves the pool out."""
    if not resolved.spaces.agents:
        return Evaluator(resolved, render=render, synchronous=synchronous)
    settings = resolved.config.self_play
    fixed = (settings.evaluation_opponents or settings.opponents)[: 1 if render else None]
    shares = {"current": 0, "pool": rated and not render, "fixed": 1, "opponents": fixed}
    config = resolved.config.model_copy(update={"self_play": settings.model_copy(update=shares)})
    evaluated = dataclasses.replace(resolved, config=config)
    return GameEvaluator(evaluated, render=render, synchronous=synchronous)


class GameEvaluator(Evaluator):
    """An episode is a game, and its return is the mean of the learning agents' returns.

    In self-play an episode is one game against each opponent, on each side in turn. Its return is
    the mean outcome against the fixed ones: 1 for a win, 0 for a draw and -1 for a loss.
    """

    def __init__(self, resolved: ResolvedConfig, *, render: bool, synchronous: bool) -> None:
        super().__init__(resolved, render=render, synchronous=synchronous)
        agents = resolved.spaces.agents
        assert agents
        self._lineups = Lineups.of(resolved.config.self_play, agents)
        self._games = self._count * len(self._lineups.opponents)
        self.agent = Agent(resolved, self._games * len(agents.learners))
        self._rng = generator(resolved.config.seed, Stream.OPPONENTS)
        self._pool_games: list[tuple[float, float]] = []  # the member's rating, and the outcome
        self._episodes_begun = 0
        self._tally: _Tally | None = None

    @cached_property
    def envs(self) -> Environments:
        return self._resolved.environments(self._games, **self._options)

    @cached_property
    def _opponents(self) -> Opponents:
        quota = -(-self._count // _MEMBERS_AT_ONCE)
        return Opponents(
            self._resolved, self.envs, self._rng, members_at_once=_MEMBERS_AT_ONCE, quota=quota
        )

    def play(self, weights: Weights) -> Iterator[None]:
        if POOL in self._lineups.opponents:
            self._opponents.members = self.find_pool(self._opponents.members)
        self._opponents.stand_in = weights
        self._pool_games, self._episodes_begun, self._tally = [], 0, None
        return super().play(weights)

    def scores(self) -> Scores | None:
        if (scores := super().scores()) is None or not self._pool_games:
            return scores
        rating = performance_rating(*np.array(self._pool_games).T)
        return scores.model_copy(update={"info": {**scores.info, RATING: rating}})

    def _play_round(self, episodes: int) -> Iterator[None]:
        envs, opponents, names = self.envs, self._opponents, self._lineups.opponents
        self._rounds_played += 1
        tally = self._tally = _Tally(envs, episodes * len(names))
        seed = env_seed(self._config.seed, Stream.EVALUATION, self._rounds_played, 2 * envs.slots)
        seed += (self._episodes_begun * len(names) - seed) % self._lineups.number  # the next lineup
        self._episodes_begun += episodes
        opponents.forget()
        step = envs.reset(seed, tally.games)
        while True:
            is_playing = ~tally.is_over[step.envs // envs.seats]
            step, tags = step.select(is_playing), envs.tags[is_playing]
            self.steps += len(step.envs) - int(np.count_nonzero(step.flags & FIRST))
            actions = self._act(step, tags, tally.add(step, tags))
            if self.callback and len(step.envs):
                self.callback(step)
            envs.retire(tally.close_ended(self._config.evaluation.max_steps))
            if tally.is_over.all():
                break
            yield
            is_playing = ~tally.is_over[step.envs // envs.seats]
            step = envs.step(step.envs[is_playing], actions[is_playing])
        if POOL in names:
            games = np.arange(names.index(POOL), tally.games, len(names))
            pairs = zip(opponents.ratings[games], tally.outcomes[games], strict=True)
            self._pool_games += [pair for pair in pairs if np.isfinite(pair[0])]

    def _act(self, step: Step, tags: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """`moves` are those that each row's agent has made in its episode."""
        actions, is_own = self._opponents.act(step, tags, None), tags[:, IS_OPPONENT] == 0
        if is_own.any():
            actions[is_own] = self.agent.decide(step.select(is_own)).action
        settings, names = self._config.self_play, self._lineups.opponents
        is_network = np.array([settings.enabled and not is_scripted(name) for name in names])
        is_opening = is_network[step.envs // self.envs.seats % len(names)]
        if (is_opening := is_opening & (moves < settings.opening_moves)).any():
            observation = step.observation[is_opening]
            actions[is_opening] = random_actions(self._resolved.spaces, observation, self._rng)
        return actions

    def _take_round(self) -> Episodes:
        """Returns the episodes of the round, those that are unfinished as they stand."""
        tally, self._tally = self._tally or _Tally(self.envs, 0), None
        is_fixed = np.array([name != POOL for name in self._lineups.opponents])
        return tally.episodes(is_fixed, by_outcome=self._config.self_play.enabled)


class _Tally:
    """Adds up the games of one round."""

    def __init__(self, envs: Environments, games: int) -> None:
        self.games = games
        self.is_over = np.arange(envs.count) >= games
        self.outcomes = np.zeros(envs.count)  # a game that is cut short counts as a draw
        self._envs = envs
        self._has_ended = np.zeros(envs.count, bool)
        self._returns = np.zeros(envs.slots)
        self._lengths = np.zeros(envs.slots, np.int64)
        self._has_played = np.zeros(envs.slots, bool)  # on the learning side
        self._info = np.full((envs.slots, len(envs.metrics)), np.nan)

    def add(self, step: Step, tags: np.ndarray) -> np.ndarray:
        """Returns the moves that each row's agent has made. A game that a fault cut starts anew."""
        if len(failed := self._envs.failed[~self.is_over[self._envs.failed // self._envs.seats]]):
            self._returns[failed], self._lengths[failed] = 0, 0
            self._has_played[failed], self._info[failed] = False, np.nan
        slots, is_last = step.envs, np.isfinite(tags[:, OUTCOME])
        self._returns[slots] += step.reward
        self._lengths[slots] += (step.flags & FIRST) == 0
        self._has_played[slots] = tags[:, IS_OPPONENT] == 0
        self._info[slots] = np.where(np.isfinite(step.info), step.info, self._info[slots])
        ended = slots[is_last] // self._envs.seats
        self.outcomes[ended], self._has_ended[ended] = tags[is_last, OUTCOME], True
        return self._lengths[slots]

    def close_ended(self, max_steps: int) -> np.ndarray:
        """Returns the games that are over: at their end, or at `max_steps` of one agent."""
        longest = self._lengths.reshape(self._envs.count, -1).max(axis=1)
        self.is_over |= self._has_ended | (longest >= max_steps)
        return np.flatnonzero(self.is_over)

    def episodes(self, is_fixed: np.ndarray, *, by_outcome: bool) -> Episodes:
        envs, opponents = self._envs, len(is_fixed)
        assert envs.lineups

        def by_episode(values: np.ndarray, per_game: int) -> np.ndarray:
            shape = (self.games // opponents, opponents, per_game, *values.shape[1:])
            return values[: self.games * per_game].reshape(shape)

        is_own = by_episode(self._has_played, envs.seats) & is_fixed[:, None]
        lengths = (by_episode(self._lengths, envs.seats) * is_own).max(axis=(1, 2))
        outcomes = by_episode(self.outcomes, 1)[..., 0]
        returns = _mean(by_episode(self._returns, envs.seats), is_own)
        values = by_episode(self._info, envs.seats)
        info = _mean(values, np.isfinite(values) & is_own[..., None])
        for index, name in enumerate(envs.lineups.opponents if by_outcome else ()):
            for result, outcome in RESULTS.items():
                info[:, envs.metrics.index(f"{result}/{name}")] = outcomes[:, index] == outcome
        returns = outcomes[:, is_fixed].mean(axis=1) if by_outcome else np.nan_to_num(returns)
        has_begun = (lengths > 0) | by_episode(self.is_over, 1).all(axis=(1, 2))
        return Episodes(
            np.flatnonzero(has_begun), *(x[has_begun] for x in (returns, lengths, info))
        )


def _mean(values: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Averages over each episode's games and seats. It is NaN where none is counted."""
    with np.errstate(invalid="ignore"):
        return np.where(is_counted, values, 0).sum(axis=(1, 2)) / is_counted.sum(axis=(1, 2))
