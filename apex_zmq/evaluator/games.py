"""Evaluates a policy in a PettingZoo game, where several agents share one episode."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from apex_zmq import self_play
from apex_zmq.acting.agent import Agent
from apex_zmq.envs.games.lineups import Lineups
from apex_zmq.envs.games.tally import Tally
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.episodes import Episodes
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed
from apex_zmq.transport.records import Scores


def make_evaluator(
    resolved: ResolvedConfig,
    pool: self_play.Pool | None = None,
    *,
    render: bool = False,
    synchronous: bool = False,
    device: str = "cpu",
) -> Evaluator:
    if resolved.spaces.agents:
        return GameEvaluator(resolved, pool, render=render, synchronous=synchronous)
    return Evaluator(resolved, render=render, synchronous=synchronous, device=device)


class GameEvaluator(Evaluator):
    """An episode is a game, and its return is the mean of the learning agents' returns.

    Self-play makes an episode of several games, one against each opponent.
    """

    def __init__(
        self,
        resolved: ResolvedConfig,
        pool: self_play.Pool | None,
        *,
        render: bool,
        synchronous: bool,
    ) -> None:
        self._self_play = self_play.for_evaluator(resolved, pool, render=render)
        resolved, agents = self._self_play.resolved, resolved.spaces.agents
        super().__init__(resolved, render=render, synchronous=synchronous)
        assert agents
        self._lineups = Lineups.of(resolved.config.self_play, agents)
        self._games = self._count * len(self._lineups.opponents)
        self.agent = Agent(resolved, self._games * len(agents.learners))
        self._episodes_begun = 0
        self._tally: Tally | None = None

    @cached_property
    def envs(self) -> Environments:
        return self._resolved.environments(self._games, **self._options)

    def scores(self) -> Scores | None:
        if (scores := super().scores()) is None:
            return None
        return scores.model_copy(update={"info": scores.info | self._self_play.metrics()})

    def _prepare(self, weights: Weights) -> Iterator[None]:
        self._episodes_begun, self._tally = 0, None
        yield from self._self_play.prepare(weights, self.envs, self._count, self._play_games)

    def _by_name(self, info: np.ndarray) -> dict[str, np.ndarray]:
        columns = super()._by_name(info)
        return columns | self._self_play.episode_metrics(columns)

    def _play_round(self, episodes: int) -> Iterator[None]:
        while True:
            tally = self._tally = Tally(self.envs, episodes)
            yield from self._play_games(tally, self._episodes_begun)
            if self._self_play.accept(tally):
                break
        self._episodes_begun += episodes
        self._faulted += tally.faulted
        self._capped += tally.capped

    def _play_games(self, tally: Tally, first_episode: int) -> Iterator[None]:
        envs, lineups = self.envs, self._lineups
        self._rounds_played += 1
        seed = env_seed(self._config.seed, Stream.EVALUATION, self._rounds_played, 2 * envs.slots)
        # A game's seed picks its lineup, so this goes on with the lineup that is next in turn.
        seed += (first_episode * len(lineups.opponents) - seed) % lineups.number
        self._self_play.begin_games()
        step = envs.reset(seed, tally.games)
        while True:
            is_playing = ~tally.is_over[step.envs // envs.seats]
            step, tags = step.select(is_playing), envs.tags[is_playing]
            self._count_steps(step)
            moves = tally.add(step, tags)
            actions = self._self_play.act(self.agent, step, tags, moves)
            if self.callback and len(step.envs) and not self._self_play.is_trial:
                self.callback(step)
            envs.retire(tally.close_ended(self._config.evaluation.max_steps))
            if tally.is_over.all():
                return
            yield
            is_playing = ~tally.is_over[step.envs // envs.seats]
            step = envs.step(step.envs[is_playing], actions[is_playing])

    def _take_round(self) -> Episodes:
        """Returns the episodes of the latest `_play_round`. Unfinished games are included."""
        tally, self._tally = self._tally or Tally(self.envs, 0), None
        return tally.episodes()
