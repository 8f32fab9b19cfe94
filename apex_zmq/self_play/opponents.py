"""The networks that play against the learning policy: members of the pool, and other runs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from apex_zmq.agent import Agent, Exploring
from apex_zmq.config.schema import CURRENT, POOL, is_scripted
from apex_zmq.envs.lineups import IS_OPPONENT, OPPONENT, OUTCOME
from apex_zmq.envs.pool import Environments
from apex_zmq.experience.rows import Step
from apex_zmq.networks.weights import Weights
from apex_zmq.policy import agent_of
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.pool import Member, Members
from apex_zmq.self_play.runs import load_opponent

_NOBODY = -1


@dataclass
class _Player:
    agent: Agent
    member: Member | None = None  # of the pool, if that is what it plays
    games: int = 0  # that it has begun with these weights


class Opponents:
    """Acts on the rows of a step that belong to an opponent. A game keeps one to its end.

    Only a few members of the pool play at a time, since each costs a call of the network. One
    takes `quota` games, and then gives way as soon as another has no game left.
    """

    def __init__(
        self,
        resolved: ResolvedConfig,
        envs: Environments,
        rng: np.random.Generator,
        *,
        members_at_once: int,
        quota: int,
    ) -> None:
        assert envs.lineups
        self.members: Members = ()
        self.stand_in: Weights = {}  # plays for a pool that has not arrived yet
        self._envs, self._rng, self._quota = envs, rng, quota
        self._names = names = envs.lineups.opponents
        self._pool_players = members_at_once * (POOL in names)
        self._players = [_Player(Agent(resolved, envs.slots)) for _ in range(self._pool_players)]
        self._runs: dict[int, int] = {}  # the player of each opponent that is another run
        for index, name in enumerate(names):
            if name not in (CURRENT, POOL) and not is_scripted(name):
                self._runs[index] = len(self._players)
                self._players.append(_Player(agent_of(load_opponent(name, resolved), envs.slots)))
        self._player_of = np.full(envs.count, _NOBODY)  # in each game
        self.forget()

    def forget(self) -> None:
        """Forgets the games under way. Call it when the environments are reset."""
        self._player_of[:], self._newest = _NOBODY, _NOBODY
        self.ratings = np.full(self._envs.count, np.nan)  # of the member that each game last had

    def learning_rows(self, step: Step) -> Step:
        """Returns the learning side's rows of the latest step. `answer` acts on the others."""
        self._step, self._tags = step, self._envs.tags
        return step.select(self._tags[:, IS_OPPONENT] == 0)

    def answer(
        self, actions: np.ndarray, exploration: Callable[[np.ndarray], Exploring]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes the learning side's actions, and returns the slots and actions of all sides."""
        joined = self.act(self._step, self._tags, exploration)
        joined[self._tags[:, IS_OPPONENT] == 0] = actions
        return self._step.envs, joined

    def act(
        self, step: Step, tags: np.ndarray, exploration: Callable[[np.ndarray], Exploring] | None
    ) -> np.ndarray:
        """Returns actions for all rows. Those of the learning side are left for the caller.

        `exploration` says how some slots explore. Without it, the opponents are greedy.
        """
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
            own = exploration(step.envs[rows]) if exploration else None
            actions[rows] = self._players[number].agent.decide(step.select(rows), own).action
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
        members, player.games = self.members, 0
        player.member = members[self._rng.integers(len(members))] if members else None
        if weights := player.member.weights if player.member else self.stand_in:
            player.agent.load(weights)
