"""The self-play hooks of the actor, learner and evaluator. These defaults change nothing."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.envs.games.tally import Tally
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.experience.rows import Columns, Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.transport.records import Parameters, Scores

Choose = Callable[[Agent, Step], Columns]  # makes an agent act on rows, as `Agent.greedy` does
PlayGames = Callable[[Tally, int], Iterator[None]]  # takes the number of the first episode


class Member(NamedTuple):
    """An earlier version of the policy."""

    updates: int  # that had trained its weights; no two members have the same number
    env_steps: int
    rating: float
    weights: Weights


Members = tuple[Member, ...]  # the oldest first


class Pool:
    """A run's earlier versions. `members` is replaced whole, so any thread may read it."""

    def __init__(self, members: Members = ()) -> None:
        self.members = members

    def refresh(self) -> None:
        """Reads the members again, if another process owns them. It may block on Redis."""


class ActorPart:
    def use_weights(self, weights: Weights) -> None:
        """Takes note of the weights that the actor has just loaded."""

    def learning_rows(self, step: Step) -> Step:
        """Returns `step` with only the agents that the learning policy plays and is trained on."""
        return step

    def add_actions(
        self, slots: np.ndarray, actions: np.ndarray, choose: Choose
    ) -> tuple[np.ndarray, np.ndarray]:
        """Adds the opponents' agent indices and actions to the learning policy's, for one step."""
        return slots, actions


class LearnerPart(Pool):
    returns_show_progress = True  # they do not if the opponents improve along with the policy

    def grow(self, updates: int, env_steps: int, take: Callable[[], Parameters]) -> None:
        """Adds the current weights, which `take` returns, to the pool if a new member is due."""

    def record_evaluation(self, scores: Scores, updates: int) -> None:
        """Updates the members' Elo ratings, given the scores of the weights after `updates`."""

    def judge(
        self, best: Mapping[str, Any], scores: Scores, scores_higher: bool
    ) -> dict[str, Any] | None:
        """Returns None to keep the best checkpoint, or else extra metadata to save with a new best.

        `best` holds the present best checkpoint's metadata, and is empty if there is none.
        `scores_higher` says whether the new evaluation's score is at least as good.
        """
        return {} if scores_higher else None


class EvaluatorPart:
    is_trial = False  # the games under way do not count, and are not shown

    def __init__(self, resolved: ResolvedConfig) -> None:
        self.resolved = resolved  # the config that the evaluator builds its games from

    def prepare(
        self, weights: Weights, envs: Environments, episodes_at_once: int, play: PlayGames
    ) -> Iterator[None]:
        """Begins an evaluation. It may first `play` unscored games, and yields after each step."""
        self._envs = envs
        yield from ()

    def begin_games(self) -> None:
        """Forgets the games under way, because the environments are about to be reset."""

    def act(self, agent: Agent, step: Step, tags: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Returns an action for each agent in `step`. `moves` counts each one's earlier moves."""
        return agent.greedy(step)["action"] if len(step.envs) else self._envs.no_actions

    def accept(self, tally: Tally) -> bool:
        """Returns whether the finished games in `tally` count. If not, they are played again."""
        return True

    def episode_metrics(self, info: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns further metrics of each episode, computed from its info metrics."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Returns further metrics of the evaluation as a whole."""
        return {}
