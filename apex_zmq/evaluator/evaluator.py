"""Plays greedy episodes."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from apex_zmq.agent import Agent
from apex_zmq.config.schema import Config
from apex_zmq.envs.episodes import Episodes, EpisodeTracker
from apex_zmq.envs.pool import Environments
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed
from apex_zmq.self_play.pool import Members
from apex_zmq.transport.records import Scores


def task_of(config: Config) -> str:
    """Returns the settings that say what an evaluation measures. Scores compare only within one."""
    measured = config.for_evaluation().env.model_dump(
        exclude={"info_metrics"}, exclude_defaults=True
    )
    play = config.self_play
    games = [[play.evaluation_opponents or play.opponents, play.teams, play.opening_moves]]
    task = [measured, config.evaluation.max_steps, *games * play.enabled]
    return json.dumps(task, sort_keys=True)


def target_reached(config: Config, mean: float | None, score: float | None) -> str:
    """Returns the key under `stop` that an evaluation's mean return or score reaches, or ""."""
    stop = config.stop
    if mean is not None and stop.eval_return is not None and mean >= stop.eval_return:
        return "eval_return"
    if score is None or stop.eval_score is None:
        return ""
    return "eval_score" if config.evaluation.reaches(score, stop.eval_score) else ""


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
        # In self-play, it is given the members that are at hand, and returns the pool.
        self.find_pool: Callable[[Members], Members] = lambda known: known
        self.steps = 0  # of all its evaluations
        self._config = resolved.config.for_evaluation()
        self._resolved = replace(resolved, config=self._config)
        self._options: dict[str, Any] = {"render": render, "synchronous": synchronous}
        episodes = resolved.config.evaluation.episodes
        rounds = -(
            -episodes // (resolved.measured.fixed_envs or max(resolved.config.actors.envs, 5))
        )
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
        settings = self._config.evaluation
        self.agent.load(weights)
        self._finished, played = [], 0
        most = settings.episodes + settings.confirm_episodes
        while played < most:
            is_confirming = played >= settings.episodes
            if is_confirming and not self._would_stop_the_run():
                return
            left = (most if is_confirming else settings.episodes) - played
            yield from self._play_round(min(self._count, left))
            self._finished.append(self._take_round())
            played += len(self._finished[-1].returns)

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

    def _would_stop_the_run(self) -> bool:
        scores = self.scores()
        assert scores is not None
        score = scores.score(self._config.evaluation.metric)
        return bool(target_reached(self._config, scores.mean, score))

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
