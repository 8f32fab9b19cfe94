"""Plays greedy episodes."""

from collections.abc import Callable

import numpy as np

from apex_zmq.envs.vector import Environments
from apex_zmq.experience.rows import Step, is_step
from apex_zmq.networks.weights import Weights
from apex_zmq.policy import Agent
from apex_zmq.resolve import Plan
from apex_zmq.seeds import Stream, env_seed


class Evaluator:
    def __init__(
        self, plan: Plan, go_on: Callable[[], bool] = lambda: True, *, render: bool = False
    ) -> None:
        """Play is cut short, and its returns are worthless, once `go_on` is false.

        With `render` it plays one episode at a time.
        """
        self.onlooker: Callable[[Step], None] | None = None  # called after each decision
        self._config = plan.config
        self._go_on = go_on
        self.agent = Agent(plan)
        episodes = plan.config.evaluation.episodes
        rounds = -(-episodes // max(plan.config.actors.envs, 5))
        count = 1 if render else -(-episodes // rounds)
        self.envs = Environments(plan.config.env, count, plan.config.actors.parallel, render)
        self._rounds_played = 0

    def evaluate(self, weights: Weights) -> list[float]:
        settings, target = self._config.evaluation, self._config.stop.eval_return
        returns = self.play(weights, settings.episodes)
        most = settings.episodes + settings.confirm_episodes
        while target is not None and self._go_on() and len(returns) < most:
            if np.mean(returns) < target:
                break
            returns += self._play_round(min(self.envs.count, most - len(returns)))
        return returns

    def play(self, weights: Weights, episodes: int) -> list[float]:
        self.agent.load(weights)
        returns: list[float] = []
        while len(returns) < episodes and self._go_on():
            returns += self._play_round(min(self.envs.count, episodes - len(returns)))
        return returns

    def close(self) -> None:
        self.envs.close()

    def _play_round(self, episodes: int) -> list[float]:
        """One episode from each environment: the first to finish would be the shortest."""
        self._rounds_played += 1
        count = self.envs.count
        seed = env_seed(self._config.seed, Stream.EVALUATION, self._rounds_played, count)
        step = self.envs.reset(seed)
        scores, playing = np.zeros(count), np.arange(count) < episodes
        for _ in range(self._config.evaluation.max_steps):
            action = self.agent.decide(step).action
            if self.onlooker:
                self.onlooker(step)
            step = self.envs.step(action)
            scores += step.reward * playing
            playing &= is_step(step.flags)
            if not playing.any() or not self._go_on():
                break
        return [float(score) for score in scores[:episodes]]
