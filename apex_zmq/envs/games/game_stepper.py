"""Steps PettingZoo games so that each learning agent looks like an ordinary environment.

An agent's index in its game is its seat, and its index over all games is its slot. An agent gives a
row (an observation, reward and flags) on its turn, and when its episode ends.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from apex_zmq.config.environment import is_scripted
from apex_zmq.config.evaluation import CURRENT
from apex_zmq.envs.building.make import make_single
from apex_zmq.envs.games import turns
from apex_zmq.envs.games.games import describe_game
from apex_zmq.envs.games.late_rewards import with_late_rewards
from apex_zmq.envs.games.lineups import RESULTS, TAGS
from apex_zmq.envs.games.scripted import Player, make_player
from apex_zmq.envs.stepping import hangs
from apex_zmq.envs.stepping.checks import as_number, info_numbers
from apex_zmq.envs.stepping.steppers import (
    EXECUTED,
    FAULTS,
    Order,
    Row,
    SeparateStepper,
    Task,
    close_quietly,
    encode_executed,
    fault_of,
)
from apex_zmq.errors import MalformedError
from apex_zmq.experience.rows import FINAL, FIRST
from apex_zmq.spaces.spaces import expect_same
from apex_zmq.system import watchdog

SeatRow = tuple[Any, float, int, np.ndarray]  # a `Row` without its slot; tags follow the metrics


class GameStepper(SeparateStepper):
    """Steps several games one after another. Agent `seat` of game g has slot g * seats + seat."""

    def __init__(self, task: Task, count: int, make: Callable[[int], Any] | None = None) -> None:
        super().__init__(task, count)
        self._make = make or (lambda _: make_single(self.task.settings))
        self._games: list[_Game | None] = [None] * count

    @property
    def first(self) -> Any:
        return self._games[0] and self._games[0].env

    def change(self, task: Task) -> bool:
        self.task = task
        return True

    def play(self, orders: Iterable[Order]) -> list[Row]:
        task, seats = self.task, self.task.seats
        actions: dict[int, dict[int, Any]] = {game: {} for game in self._seeds}
        for slot, action in orders:
            actions.setdefault(slot // seats, {})[slot % seats] = action
        rows: dict[int, SeatRow] = {}
        watch = hangs.watch(task.hung_seconds)
        for game, own in actions.items():
            try:
                watch.call = object()
                rows |= {game * seats + seat: row for seat, row in self._advance(game, own).items()}
            except FAULTS as error:
                watch.call = None
                self._drop(fault_of(game, error))
            watchdog.beat()
        watch.call = None
        return [(*rows[slot][:3], slot, rows[slot][3]) for slot in sorted(rows)]

    def discard(self, env: int) -> None:
        game, self._games[env] = self._games[env], None
        if game is not None:
            close_quietly(game.env, self.task.hung_seconds)

    def _advance(self, number: int, actions: dict[int, Any]) -> dict[int, SeatRow]:
        seed, game = self._seeds.pop(number, None), self._games[number]
        if game and game.task is not self.task and (game.is_over or seed is not None):
            seed = game.draw_seed() if seed is None else seed
            game = None  # the curriculum has changed the task, so the game is built again
            self.discard(number)
        if game is None:
            game = self._games[number] = _Game(self.task, self._make(number))
            if not number:
                found = describe_game(game.env, self.task.settings)
                expect_same(self.task.settings, found, self.task.spaces)
        if seed is not None:
            game.begin(seed)
        rows = game.advance(actions)
        while game.executed:
            seat, action = game.executed.popitem()
            self.executed[number * self.task.seats + seat] = action
        if game.is_over and game.other_returns:
            self.other_returns[number] = game.other_returns
        return rows


class _Game:
    """One game. It plays random and scripted agents itself, and pauses when a network is to act.

    An agent's final row is held until the next such pause, so a game's end always comes with a row
    that says who has won.
    """

    def __init__(self, task: Task, env: Any) -> None:
        assert task.lineups
        assert task.spaces.agents
        self.env = env
        self.task = task
        self._lineups, settings = task.lineups, task.settings
        names = {str(agent): agent for agent in env.possible_agents}
        order = (*task.spaces.agents.learners, *task.spaces.agents.others)
        self._seats = {names.get(name): seat for seat, name in enumerate(order)}
        self._learners = task.seats
        self._others = make_player(settings.other_agents, "env.other_agents", env, settings)
        self._scripted = {
            index: make_player(name, "self_play.opponents", env, settings)
            for index, name in enumerate(self._lineups.opponents)
            if is_scripted(name)
        }
        self._columns = {name: column for column, name in enumerate(task.metrics)}
        self._no_info = np.full(len(task.metrics) + TAGS, np.nan)
        self._info_names = settings.metrics
        self.executed: dict[int, np.ndarray] = {}  # by seat; the stepper takes these away
        self.is_over = True

    def begin(self, seed: int | None) -> None:
        """Begins a game. A seed also fixes the opponent and side, so evaluation can cycle them."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
            for agent in self.env.possible_agents:
                self.env.action_space(agent).seed(self.draw_seed())
        lineups = self._lineups
        self._lineup = lineups.draw(self._rng) if seed is None else lineups.numbered(seed)
        self._side = {*self._lineup.side}
        name = self.task.settings.id
        self._turns = with_late_rewards(
            turns.play(self.env, name, seed), name, self.task.most_moves
        )
        self._reply: Any = None  # the actions for the latest turns
        self._held: list[turns.Turn] = []  # turns whose seats still had a row to give
        self._awaited: dict[int, Any] = {}  # the agents that a network acts for, by their seats
        self._returns = [0.0] * len(self._seats)  # of the whole game
        self._latest: dict[int, Any] = {}  # each seat's observation
        self.is_over = False

    @property
    def other_returns(self) -> list[float]:
        return self._returns[self._learners :]

    def draw_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def advance(self, actions: dict[int, Any]) -> dict[int, SeatRow]:
        """Plays the actions for the rows returned last, and returns the next rows by seat."""
        if self.is_over:
            self.begin(None)
        for seat, agent in self._awaited.items():
            self._reply[agent] = actions[seat]
        rows: dict[int, SeatRow] = {}
        self._awaited = {}
        with suppress(StopIteration):
            while not self._awaited:
                came = self._held or self._turns.send(self._reply)
                self._held = []
                if rows and any(self._seats.get(turn.agent) in rows for turn in came):
                    self._held = came
                    break
                self._reply = {}
                for turn in came:
                    self._take(turn, rows)
            return rows
        self._end(rows)
        return rows or self.advance({})

    def _take(self, turn: turns.Turn, rows: dict[int, SeatRow]) -> None:
        name, is_final = self.task.settings.id, turn.flags & FINAL
        if (seat := self._seats.get(turn.agent)) is None:
            raise MalformedError(f"{name} has the agent {turn.agent}, not in its possible_agents")
        player = self._player_of(seat)
        try:
            reward = as_number(turn.reward, "reward")
            self._returns[seat] += float(reward)
            if player is None:
                rows[seat] = (self._copy(turn, seat), reward, turn.flags, self._info(turn, seat))
                if not turn.flags & FIRST and (executed := turn.info.get(EXECUTED)) is not None:
                    self.executed[seat] = encode_executed(self.task.spaces, executed)
        except ValueError as error:
            raise MalformedError(f"{name} returned for {turn.agent} {error}") from None
        if player and not is_final:
            self._reply[turn.agent] = player(turn, self._rng)
        elif not is_final:
            self._awaited[seat] = turn.agent

    def _player_of(self, seat: int) -> Player | None:
        if seat >= self._learners:
            return self._others
        return None if seat in self._side else self._scripted.get(self._lineup.opponent)

    def _copy(self, turn: turns.Turn, seat: int) -> Any:
        if not (turn.observation is None and turn.flags & FINAL and seat in self._latest):
            self._latest[seat] = self.task.spaces.observation.copy_one(turn.observation)
        return self._latest[seat]

    def _info(self, turn: turns.Turn, seat: int) -> np.ndarray:
        info = self._no_info.copy()
        if names := self._info_names:
            info[: len(names)] = info_numbers(turn.info, names)
        info[-TAGS:-1] = seat not in self._side, self._lineup.opponent
        return info

    def _end(self, rows: dict[int, SeatRow]) -> None:
        self.is_over = True
        outcome = self._lineups.outcome(self._lineup, self._returns)
        opponent = self._lineups.opponents[self._lineup.opponent]
        for *_, info in rows.values():
            info[-1] = outcome
            for result, value in RESULTS.items() if opponent != CURRENT else ():
                info[self._columns[f"{result}/{opponent}"]] = outcome == value
