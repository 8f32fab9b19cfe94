"""Evaluation in a one-process run. It is paced by steps, not time, so that a seed repeats."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from apex_zmq.errors import RunError
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.learner.learner import Learner
from apex_zmq.transport.records import Parameters

log = logging.getLogger(__name__)


class SerialEvaluation:
    """Begins an evaluation only while evaluation's steps are within `cpu_share` of training's.

    It pauses whenever evaluation has taken as many steps as training, and goes on at a later turn.
    """

    def __init__(self, learner: Learner) -> None:
        self._config = learner.resolved.config
        self._learner = learner
        self._evaluator = None
        if self._config.evaluation.episodes:
            self._evaluator = make_evaluator(learner.resolved, learner.self_play, synchronous=True)
        self._first_step = learner.stats.env_steps
        self._due_steps = 0
        self._under_way: tuple[Iterator[None], Parameters] | None = None

    def take_turn(self, go_on: Callable[[], bool]) -> None:
        evaluator, stats, settings = self._evaluator, self._learner.stats, self._config.evaluation
        if not (evaluator and go_on()):
            return
        trained = stats.env_steps - self._first_step
        is_due = stats.updates and stats.env_steps >= self._due_steps
        if not self._under_way and is_due and evaluator.steps <= settings.cpu_share * trained:
            self._due_steps = stats.env_steps + settings.every_steps
            parameters = self._learner.parameters()
            self._under_way = (evaluator.play(parameters.weights), parameters)
        if self._under_way and evaluator.steps < trained:
            with self._going_on_without():
                for _ in self._under_way[0]:
                    if evaluator.steps >= trained or not go_on():
                        return
                if scores := evaluator.scores():
                    self._learner.record_evaluation(scores, self._under_way[1])
                self._under_way = None

    def evaluate_last_weights(self, go_on: Callable[[], bool]) -> None:
        if self._evaluator and (seconds := self._learner.begin_final_evaluation()):
            deadline = time.monotonic() + seconds
            parameters = self._learner.parameters()
            with self._going_on_without():
                scores = self._evaluator.evaluate(
                    parameters.weights, lambda: go_on() and time.monotonic() < deadline
                )
                if scores and go_on():
                    self._learner.record_evaluation(scores, parameters)

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    @contextmanager
    def _going_on_without(self) -> Iterator[None]:
        """Gives up evaluation if its environments keep failing, unless only it can end the run."""
        try:
            yield
        except RunError as error:
            if self._config.stop.needs_evaluation:
                raise
            log.warning("training goes on without evaluation: %s", error)
            self.close()
            self._evaluator = None
