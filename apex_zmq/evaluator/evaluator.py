"""Plays greedy episodes."""

import json
import statistics
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from apex_zmq.agent import Agent
from apex_zmq.config.schema import Config
from apex_zmq.envs.episodes import Episodes, EpisodeTracker
from apex_zmq.envs.pool import Environments
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed
from apex_zmq.transport.records import Scores


def task_of(config: Config) -> str:
    """Returns the settings that say what an evaluation measures. Scores compare only within one."""
    measured = config.env.model_dump(exclude={"info_metrics"}, exclude_defaults=True)
    return json.dumps([measured, config.evaluation.max_steps], sort_keys=True)


def final_seconds(config: Config, wall_seconds: float) -> float:
    """Returns the time that the evaluation at a run's limit may take; 0 if there is none."""
    if (seconds := config.evaluation.final_seconds) is None:
        seconds = min(max(wall_seconds / 5, 10.0), 300.0)
    return seconds if config.evaluation.episodes else 0.0


class Evaluator:
    """It plays one step at a time, so that its caller can pace an evaluation, or cut it short."""

    def __init__(
        self, resolved: ResolvedConfig, *, render: bool = False, synchronous: bool = False
    ) -> None:
        """With `render` it plays one episode at a time."""
        self.callback: Callable[[Step], None] | None = None  # called after each decision
        self.steps = 0  # of all its evaluations
        self._resolved, self._config = resolved, resolved.config
        self._options = {"render": render, "synchronous": synchronous}
        episodes = resolved.config.evaluation.episodes
        rounds = -(-episodes // max(resolved.config.actors.envs, 5))
        self._count = 1 if render else -(-episodes // rounds)
        self.agent = Agent(resolved, self._count)
        self._rounds_played = 0
        self._finished: list[Episodes] = []  # the whole rounds of this evaluation
        self._round: list[Episodes] = []
        self._tracker = EpisodeTracker(0, 0)

    @cached_property
    def envs(self) -> Environments:
        """Returns the environments.

        They are built at the first evaluation, after the actors' are.
        """
        return self._resolved.environments(self._count, **self._options)

    def play(self, weights: Weights) -> Iterator[None]:
        """Yields after each step. `scores` then gives the result."""
        settings, target = self._config.evaluation, self._config.stop.eval_return
        self.agent.load(weights)
        self._finished, returns = [], list[float]()
        most = settings.episodes + settings.confirm_episodes * (target is not None)
        while len(returns) < most:
            is_confirming = len(returns) >= settings.episodes
            if is_confirming and target is not None and statistics.fmean(returns) < target:
                return
            left = (most if is_confirming else settings.episodes) - len(returns)
            yield from self._play_round(min(self._count, left))
            self._finished.append(self._take_round())
            returns += self._finished[-1].returns.tolist()

    def evaluate(self, weights: Weights, go_on: Callable[[], bool] = lambda: True) -> Scores | None:
        for _ in self.play(weights):
            if not go_on():
                break
        return self.scores()

    def scores(self) -> Scores | None:
        """Returns the scores.

        An evaluation that was cut short scores its episodes as they stand, if there are any.
        """
        played = sum(len(each.envs) for each in self._finished)
        rounds, cut_short = self._finished, played < self._config.evaluation.episodes
        if cut_short:
            self._round.append(self._tracker.end(np.flatnonzero(self._tracker.lengths)))
            rounds = [*rounds, self._take_round()]
        _, returns, lengths, info = map(np.concatenate, zip(*rounds, strict=True))
        if not len(returns):
            return None
        given = {name: v[np.isfinite(v)] for name, v in zip(self.envs.metrics, info.T, strict=True)}
        return Scores(
            returns=returns.tolist(),
            lengths=lengths.tolist(),
            info={name: float(values.mean()) for name, values in given.items() if len(values)},
            cut_short=cut_short,
            task=task_of(self._config),
        )

    def close(self) -> None:
        if "envs" in vars(self):
            self.envs.close()

    def _play_round(self, episodes: int) -> Iterator[None]:
        """Plays one episode in each environment, since the first to finish would be the shortest.

        An episode that a fault cuts is played again.
        """
        envs, self._round = self.envs, []
        self._rounds_played += 1
        tracker = self._tracker = EpisodeTracker(envs.count, len(envs.metrics))
        is_playing = np.arange(envs.count) < episodes
        seed = env_seed(self._config.seed, Stream.EVALUATION, self._rounds_played, envs.count)
        step = envs.reset(seed, episodes)
        while True:
            if len(envs.failed):
                tracker.end(envs.failed)
            step = step.select(is_playing[step.envs])
            self.steps += len(step.envs) - int(np.count_nonzero(step.flags & FIRST))
            ended = tracker.add(step)
            too_long = np.flatnonzero(tracker.lengths >= self._config.evaluation.max_steps)
            for done in filter(None, [ended, tracker.end(too_long) if len(too_long) else None]):
                self._round.append(done)
                is_playing[done.envs] = False
                envs.retire(done.envs)
                step = step.select(is_playing[step.envs])
            if not is_playing.any():
                return
            actions = self.agent.decide(step).action if len(step.envs) else envs.no_actions
            if self.callback and len(step.envs):
                self.callback(step)
            yield
            step = envs.step(step.envs, actions)

    def _take_round(self) -> Episodes:
        """Returns the round's episodes in the order of their seeds."""
        joined, self._round = Episodes(*map(np.concatenate, zip(*self._round, strict=True))), []
        order = joined.envs.argsort()
        return Episodes(*(column[order] for column in joined))
