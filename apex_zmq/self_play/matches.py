"""Evaluation in self-play: an episode is one game against each opponent, on each side in turn.

Its return is the policy's mean over the fixed opponents. Games against the pool (the policy's
earlier versions) give its Elo rating. An opening is a few random moves at the start of a game.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.config.environment import is_scripted
from apex_zmq.config.evaluation import POOL, POOL_RETURN, RATING, WIN_MARGIN
from apex_zmq.envs.games.lineups import IS_OPPONENT, Lineups
from apex_zmq.envs.games.tally import Tally
from apex_zmq.envs.games.win_margin import win_margin
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.experience.rows import Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, generator
from apex_zmq.self_play.openings import TRIAL_ROUNDS, TrialGames, is_opening_useful, shortened
from apex_zmq.self_play.opponents import Opponents
from apex_zmq.self_play.parts import EvaluatorPart, PlayGames, Pool
from apex_zmq.self_play.rating import performance_rating
from apex_zmq.spaces.spaces import random_actions

_MEMBERS_AT_ONCE = 4


class Matches(EvaluatorPart):
    def __init__(self, resolved: ResolvedConfig, pool: Pool | None, *, render: bool) -> None:
        """Picks the opponents: the fixed ones and the pool, or one fixed one with `render`."""
        settings, agents = resolved.config.self_play, resolved.spaces.agents
        assert agents
        fixed = (settings.evaluation_opponents or settings.opponents)[: 1 if render else None]
        shares = {"current": 0, "pool": 1 if pool and not render else 0, "fixed": 1}
        settings = settings.model_copy(update={**shares, "opponents": fixed})
        config = resolved.config.model_copy(update={"self_play": settings})
        super().__init__(replace(resolved, config=config))
        self._pool = pool or Pool()
        self._names, _, self._sides = Lineups.of(settings, agents)
        self._is_network = np.array([not is_scripted(name) for name in self._names])
        self._rng = generator(config.seed, Stream.OPPONENTS)
        self._openings = np.zeros(len(self._names), np.int64)  # random moves against each opponent
        self._first_trial_episode = 0  # of the trial games under way
        # For each game against the pool: the member's rating, the outcome and the return.
        self._pool_games: list[tuple[float, float, float]] = []

    def prepare(
        self, weights: Weights, envs: Environments, episodes_at_once: int, play: PlayGames
    ) -> Iterator[None]:
        self._envs, self._episodes_at_once = envs, episodes_at_once
        self._pool.refresh()
        self._opponents.pool = Pool(self._pool.members)  # these stay for the whole evaluation
        self._opponents.stand_in = weights
        self._pool_games = []
        if (moves := self.resolved.config.self_play.opening_moves) is None:
            self._openings = yield from self._choose_openings(play)
        else:
            self._openings = np.where(self._is_network, moves, 0)

    def begin_games(self) -> None:
        self._opponents.forget()

    def act(self, agent: Agent, step: Step, tags: np.ndarray, moves: np.ndarray) -> np.ndarray:
        actions = self._opponents.act(step, tags, Agent.greedy)
        is_own = tags[:, IS_OPPONENT] == 0
        if is_own.any():
            actions[is_own] = agent.greedy(step.select(is_own))["action"]
        games, seats = np.divmod(step.envs, self._envs.seats)
        episodes, opponents = np.divmod(games, len(self._names))
        rows, spaces = np.flatnonzero(moves < self._openings[opponents]), self.resolved.spaces
        if self.is_trial:
            rounds = (self._first_trial_episode + episodes) // len(self._sides)
            for row in rows:  # the games of one trial round get the same opening
                rng = np.random.default_rng([rounds[row], seats[row]])
                actions[row] = random_actions(spaces, step.observation[[row]], rng)[0]
        elif len(rows):
            actions[rows] = random_actions(spaces, step.observation[rows], self._rng)
        return actions

    def accept(self, tally: Tally) -> bool:
        """Records the games, or returns False and shortens the opening if most ended within it."""
        played, self._openings = self._openings, shortened(self._openings, tally.moves)
        if (played != self._openings).any():
            return False
        if POOL in self._names:
            column = self._names.index(POOL)
            games = np.arange(column, tally.games, len(self._names))
            results = tally.outcomes[games], tally.own_returns[:, column]
            rows = zip(self._opponents.ratings[games], *results, strict=True)
            self._pool_games += [row for row in rows if np.isfinite(row[0])]
        return True

    def episode_metrics(self, info: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {WIN_MARGIN: win_margin(info)}

    def metrics(self) -> dict[str, float]:
        if not self._pool_games:
            return {}
        ratings, outcomes, returns = np.array(self._pool_games).T
        return {RATING: performance_rating(ratings, outcomes), POOL_RETURN: float(returns.mean())}

    @cached_property
    def _opponents(self) -> Opponents:
        quota = -(-self._episodes_at_once // _MEMBERS_AT_ONCE)
        limits = {"members_at_once": _MEMBERS_AT_ONCE, "quota": quota}
        return Opponents(self.resolved, self._envs, self._pool, self._rng, **limits)

    def _choose_openings(self, play: PlayGames) -> Generator[None, None, np.ndarray]:
        """Returns each opponent's opening length, 0 or 1. Trial games decide for fixed networks."""
        openings = self._is_network.astype(np.int64)
        if networks := [i for i in np.flatnonzero(openings) if self._names[i] != POOL]:
            plain = yield from self._try_openings(np.zeros_like(openings), play)
            opened = yield from self._try_openings(openings, play)
            for index in networks:
                games = (TrialGames(*(x[:, :, index] for x in each)) for each in (plain, opened))
                openings[index] = is_opening_useful(*games)
        return openings

    def _try_openings(
        self, openings: np.ndarray, play: PlayGames
    ) -> Generator[None, None, TrialGames]:
        """Plays unscored games with these openings. Results are [rounds, sides, opponents]."""
        self._openings, self.is_trial = openings, True
        episodes, parts = TRIAL_ROUNDS * len(self._sides), []
        for first in range(0, episodes, self._episodes_at_once):
            self._first_trial_episode = first
            tally = Tally(self._envs, min(self._episodes_at_once, episodes - first))
            yield from play(tally, first)
            parts.append(TrialGames(tally.seat_returns, tally.moves, tally.leads))
        self.is_trial = False
        joined = map(np.concatenate, zip(*parts, strict=True))
        return TrialGames(*(x.reshape(TRIAL_ROUNDS, -1, *x.shape[1:]) for x in joined))
