"""The networks that oppose the learning policy: its earlier versions (the pool), and other runs."""

from dataclasses import dataclass

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.acting.policy import agent_of
from apex_zmq.config.environment import is_scripted
from apex_zmq.config.evaluation import CURRENT, POOL
from apex_zmq.envs.games.lineups import IS_OPPONENT, OPPONENT, OUTCOME
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.experience.rows import Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, generator
from apex_zmq.self_play.parts import ActorPart, Choose, Member, Pool
from apex_zmq.self_play.runs import load_opponent

_NOBODY = -1


@dataclass
class _Player:
    agent: Agent
    member: Member | None = None  # whose weights it has; None if it plays another run
    games: int = 0  # how many games it has begun with these weights


class Opponents:
    """Chooses the actions of the opponents' agents. A game keeps one opponent until it ends.

    Only `members_at_once` members of the pool play at a time, since each costs a forward pass. The
    member drawn last gets `quota` new games. After that the next member is drawn, as soon as one of
    the networks has no game under way.
    """

    def __init__(
        self,
        resolved: ResolvedConfig,
        envs: Environments,
        pool: Pool,
        rng: np.random.Generator,
        *,
        members_at_once: int,
        quota: int,
    ) -> None:
        assert envs.lineups
        self.pool = pool
        self.stand_in: Weights = {}  # these weights play until the pool has arrived
        self._envs, self._rng, self._quota = envs, rng, quota
        self._names = names = envs.lineups.opponents
        self._pool_players = members_at_once if POOL in names else 0
        self._players = [_Player(Agent(resolved, envs.slots)) for _ in range(self._pool_players)]
        self._runs: dict[int, int] = {}  # for each opponent that is another run, its player
        for index, name in enumerate(names):
            if name not in (CURRENT, POOL) and not is_scripted(name):
                self._runs[index] = len(self._players)
                self._players.append(_Player(agent_of(load_opponent(name, resolved), envs.slots)))
        self._player_of = np.full(envs.count, _NOBODY)  # for each game
        self.forget()

    def forget(self) -> None:
        """Forgets the games under way. Call it when the environments are reset."""
        self._player_of[:] = self._newest = _NOBODY
        self.ratings = np.full(self._envs.count, np.nan)  # of each game's latest pool member

    def act(self, step: Step, tags: np.ndarray, choose: Choose) -> np.ndarray:
        """Returns an action for each agent in `step`: zeros for those of the learning policy."""
        envs = self._envs
        self._player_of[envs.failed // envs.seats] = _NOBODY
        games, is_theirs = step.envs // envs.seats, tags[:, IS_OPPONENT] == 1
        for row in np.flatnonzero(is_theirs & (self._player_of[games] == _NOBODY)):
            if self._player_of[games[row]] == _NOBODY:
                self._seat(games[row], int(tags[row, OPPONENT]))
        actions = np.zeros((len(games), *envs.no_actions.shape[1:]), envs.no_actions.dtype)
        players = np.where(is_theirs, self._player_of[games], _NOBODY)
        for number in {*players.tolist()} - {_NOBODY}:
            rows = players == number
            actions[rows] = choose(self._players[number].agent, step.select(rows))["action"]
        self._player_of[games[np.isfinite(tags[:, OUTCOME])]] = _NOBODY
        return actions

    def _seat(self, game: int, opponent: int) -> None:
        if self._names[opponent] != POOL:
            self._player_of[game] = self._runs[opponent]
            return
        if self._newest == _NOBODY or self._players[self._newest].games >= self._quota:
            for idle in {*range(self._pool_players)} - {*self._player_of.tolist()}:
                self._newest = idle
                self._draw_member(self._players[idle])
                break
        player = self._players[self._newest]
        player.games += 1
        self._player_of[game] = self._newest
        self.ratings[game] = player.member.rating if player.member else np.nan

    def _draw_member(self, player: _Player) -> None:
        members = self.pool.members
        player.games = 0
        player.member = members[self._rng.integers(len(members))] if members else None
        if weights := player.member.weights if player.member else self.stand_in:
            player.agent.load(weights)


class TrainingOpponents(ActorPart):
    """Plays the opponents in an actor's games, and keeps their time steps out of the replay."""

    def __init__(
        self, resolved: ResolvedConfig, envs: Environments, actor_index: int, pool: Pool
    ) -> None:
        rng = generator(resolved.config.seed, Stream.OPPONENTS, 1 + actor_index)
        self._opponents = Opponents(resolved, envs, pool, rng, members_at_once=2, quota=envs.count)
        self._envs = envs

    def use_weights(self, weights: Weights) -> None:
        self._opponents.stand_in = weights

    def learning_rows(self, step: Step) -> Step:
        self._step, self._tags = step, self._envs.tags
        return step.select(self._tags[:, IS_OPPONENT] == 0)

    def add_actions(
        self, slots: np.ndarray, actions: np.ndarray, choose: Choose
    ) -> tuple[np.ndarray, np.ndarray]:
        joined = self._opponents.act(self._step, self._tags, choose)
        joined[self._tags[:, IS_OPPONENT] == 0] = actions
        return self._step.envs, joined
