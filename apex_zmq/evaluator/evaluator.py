"""Plays greedy episodes."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.config.schema import Config
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.episodes import Episodes, EpisodeTracker
from apex_zmq.envs.stepping.steppers import Stepper
from apex_zmq.evaluator.confirmation import episodes_to_confirm
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed
from apex_zmq.system.devices import pick_device
from apex_zmq.transport.records import Scores


def task_of(config: Config) -> str:
    """Returns as JSON the settings that scores depend on. Scores compare only if these match."""
    env = config.for_evaluation().env
    ignored = {"info_metrics", "allow", "autoreset", "origin", "compute_reward"}
    ignored |= set() if env.layout else {"layout"}
    measured = env.model_dump(exclude=ignored, exclude_defaults=True)
    task = [measured, config.evaluation.max_steps, *config.self_play.task]
    return json.dumps(task, sort_keys=True)


class Evaluator:
    """Plays one step at a time, so that the caller can pace an evaluation, or cut it short."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        *,
        render: bool = False,
        synchronous: bool = False,
        device: str = "cpu",
        stepper: Stepper | None = None,
    ) -> None:
        """Builds the agent. With `render`, episodes are played one at a time, not side by side."""
        self.callback: Callable[[Step], None] | None = None  # called after each decision
        # The episodes that confirm a target do not count towards `evaluation.cpu_share`. Otherwise
        # a near miss would put off the next evaluation, which is likely to end the run.
        self.steps = 0  # of all its evaluations, without those that confirm a target
        self.confirming_seconds = 0.0  # of CPU time, in the latest evaluation
        self._is_confirming = False
        self._faulted = self._capped = 0  # episodes of this evaluation
        self._config = resolved.config.for_evaluation()
        self._resolved = replace(resolved, config=self._config)
        self._options: dict[str, Any] = {"render": render, "synchronous": synchronous}
        self._options["stepper"] = stepper
        episodes = resolved.config.evaluation.episodes
        most_envs = resolved.measured.fixed_envs or max(resolved.config.actors.envs, 5)
        most_envs = stepper.count if stepper else most_envs
        rounds = math.ceil(episodes / most_envs)
        self._count = 1 if render else math.ceil(episodes / rounds)  # episodes in one round
        self.agent = Agent(resolved, self._count, pick_device(device))
        self._rounds_played = 0
        self._finished: list[Episodes] = []  # the whole rounds of this evaluation
        self._round: list[Episodes] = []
        self._tracker = EpisodeTracker(0, 0)

    @cached_property
    def envs(self) -> Environments:
        """Builds the environments on first use, so that the actors can build theirs first."""
        return self._resolved.environments(self._count, **self._options)

    def play(self, weights: Weights) -> Iterator[None]:
        """Plays one evaluation, and yields after each step. `scores` then gives the result."""
        self.agent.load(weights)
        self._finished, self._is_confirming, self.confirming_seconds = [], False, 0.0
        self._faulted = self._capped = 0
        yield from self._prepare(weights)
        while (left := self._config.evaluation.episodes - self._episodes_played) > 0:
            yield from self._play_round(min(self._count, left))
            self._finished.append(self._take_round())
        began = self.envs.cpu_seconds
        while (left := self._episodes_to_confirm()) > 0:
            self._is_confirming = True
            yield from self._play_round(min(self._count, left))
            self._finished.append(self._take_round())
        self._is_confirming, self.confirming_seconds = False, self.envs.cpu_seconds - began

    def evaluate(self, weights: Weights, go_on: Callable[[], bool] = lambda: True) -> Scores | None:
        for _ in self.play(weights):
            if not go_on():
                break
        return self.scores()

    def scores(self) -> Scores | None:
        """Returns the latest evaluation's scores, with any unfinished episodes as they stand."""
        rounds, cut_short = self._finished, self._episodes_played < self._config.evaluation.episodes
        if cut_short:
            self._round.append(self._tracker.end(np.flatnonzero(self._tracker.lengths)))
            rounds = [*rounds, self._take_round()]
        _, returns, lengths, info = map(np.concatenate, zip(*rounds, strict=True))
        if not len(returns):
            return None
        given = {name: v[np.isfinite(v)] for name, v in self._by_name(info).items()}
        return Scores(
            returns=returns.tolist(),
            lengths=lengths.tolist(),
            info={name: float(values.mean()) for name, values in given.items() if len(values)},
            cut_short=cut_short,
            unconfirmed=self._is_confirming,
            faulted_episodes=self._faulted,
            capped_episodes=self._capped,
            task=task_of(self._config),
        )

    def close(self) -> None:
        if "envs" in vars(self):
            self.envs.close()

    @property
    def _episodes_played(self) -> int:
        return sum(len(each.envs) for each in self._finished)

    def _prepare(self, weights: Weights) -> Iterator[None]:
        """A subclass's hook for unscored steps before an evaluation. It yields after each."""
        yield from ()

    def _by_name(self, info: np.ndarray) -> dict[str, np.ndarray]:
        """Takes the [episodes, metrics] info, and returns each metric's column."""
        return dict(zip((*self.envs.metrics, *self.envs.agent_metrics), info.T, strict=True))

    def _episodes_to_confirm(self) -> int:
        if not self._config.stop.target_key or not (scores := self.scores()):
            return 0

        def values_of(metric: str) -> list[float]:
            if not metric.startswith("info."):
                return [*map(float, scores.lengths)] if metric == "length" else scores.returns
            columns = self._by_name(np.concatenate([each.info for each in self._finished]))
            values = columns.get(metric.removeprefix("info."), np.empty(0))
            return [*map(float, values[np.isfinite(values)])]

        return episodes_to_confirm(self._config, scores, values_of)

    def _count_steps(self, step: Step) -> None:
        if not self._is_confirming:
            self.steps += len(step.envs) - int(np.count_nonzero(step.flags & FIRST))

    def _play_round(self, episodes: int) -> Iterator[None]:
        """Plays exactly one episode in each environment, and again if a fault cuts it.

        Taking the first episodes to finish would favour the short ones.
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
                self._faulted += int(is_playing[envs.failed].sum())
            step = step.select(is_playing[step.envs])
            self._count_steps(step)
            ended = tracker.add(step)
            too_long = np.flatnonzero(tracker.lengths >= self._config.evaluation.max_steps)
            self._capped += len(too_long)
            for done in filter(None, [ended, tracker.end(too_long) if len(too_long) else None]):
                self._round.append(done)
                is_playing[done.envs] = False
                envs.retire(done.envs)
                step = step.select(is_playing[step.envs])
            if not is_playing.any():
                return
            actions = self.agent.greedy(step)["action"] if len(step.envs) else envs.no_actions
            if self.callback and len(step.envs):
                self.callback(step)
            yield
            step = envs.step(step.envs, actions)
            self.agent.correct(envs.executed)

    def _take_round(self) -> Episodes:
        """Returns the episodes of the latest `_play_round` in seed order, and forgets them."""
        joined, self._round = Episodes(*map(np.concatenate, zip(*self._round, strict=True))), []
        order = joined.envs.argsort()
        return Episodes(*(column[order] for column in joined))
