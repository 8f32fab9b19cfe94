"""Who plays which agent in a game of self-play, and who has won it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apex_zmq.config.evaluation import CURRENT, POOL, SelfPlaySettings
from apex_zmq.envs.games.games import matching
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.spaces import Agents

# The tags: columns after the info metrics of a game's rows, which `Environments` splits off.
IS_OPPONENT = 0  # 1 if a network other than the learning policy is to act on this row
OPPONENT = 1  # the game's opponent, as an index into `Lineups.opponents`
OUTCOME = 2  # 1, 0 or -1 for the learning side in a game's last rows, and NaN before them
TAGS = 3

RESULTS = {"win_rate": 1, "draw_rate": 0, "loss_rate": -1}


class Lineup(NamedTuple):
    opponent: int
    side: tuple[int, ...]  # the seats that the learning policy plays


class Lineups(NamedTuple):
    """All lineups of a game. A lineup is an opponent, and the side that the learning policy plays.

    A side is a team's seats, and a seat is an agent's index among those that `env.agents` picks.
    """

    opponents: tuple[str, ...]
    shares: tuple[float, ...]  # of the games, for each opponent
    sides: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, settings: SelfPlaySettings, agents: Agents) -> "Lineups":
        seats = tuple(range(len(agents.learners)))
        if not settings.enabled:
            return cls((CURRENT,), (1.0,), (seats,))
        fixed = {name: settings.fixed / len(settings.opponents) for name in settings.opponents}
        weights = {CURRENT: settings.current, POOL: settings.pool, **fixed}
        names = tuple(name for name, weight in weights.items() if weight)
        shares = tuple(weights[name] / sum(weights.values()) for name in names)
        return cls(names, shares, _sides(settings.teams, agents.learners))

    @property
    def number(self) -> int:
        return len(self.opponents) * len(self.sides)

    @property
    def metrics(self) -> list[str]:
        rivals = [name for name in self.opponents if name != CURRENT]
        return [f"{result}/{name}" for name in rivals for result in RESULTS]

    def numbered(self, number: int) -> Lineup:
        """Returns a lineup. Consecutive numbers go through the opponents, and then the sides."""
        side, opponent = divmod(number % self.number, len(self.opponents))
        return self._lineup(opponent, side)

    def draw(self, rng: np.random.Generator) -> Lineup:
        opponent = int(np.searchsorted(np.cumsum(self.shares[:-1]), rng.random(), "right"))
        return self._lineup(opponent, int(rng.integers(len(self.sides))))

    def outcome(self, lineup: Lineup, returns: Sequence[float]) -> int:
        """Returns 1, 0 or -1 for the learning side's win, draw or loss, judged by mean return."""
        means = {side: sum(returns[seat] for seat in side) / len(side) for side in self.sides}
        if (own := means.pop(lineup.side, None)) is None or not means:
            return 0
        return (own > max(means.values())) - (own < max(means.values()))

    def _lineup(self, opponent: int, side: int) -> Lineup:
        if self.opponents[opponent] == CURRENT:
            return Lineup(opponent, sum(self.sides, ()))
        return Lineup(opponent, self.sides[side])


def _sides(teams: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    members = [matching(team, names, "self_play.teams") for team in teams]
    for name in names:
        if (count := sum(name in team for team in members)) > 1:
            raise ConfigError(f"self_play.teams: {name} is in {count} teams")
        if not count:
            members.append([name])
    members = [team for team in members if team]
    if len(members) < 2:
        raise ConfigError(
            f"self_play: needs two sides that share the policy, and {', '.join(names)} are one"
        )
    return tuple(tuple(map(names.index, team)) for team in members)
