"""Evaluation on an actor's own clients, since one device may be all that there is."""

import logging
from collections.abc import Iterator

from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.external.lanes import Lane
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.transport.records import Evaluation, Parameters

log = logging.getLogger(__name__)


class ClientEvaluation:
    """Plays the next episodes that begin greedily, with one version of the weights.

    It begins an evaluation only while its steps are within `evaluation.cpu_share` of training's.
    """

    def __init__(self, resolved: ResolvedConfig, lane: Lane) -> None:
        self._settings, self._lane = resolved.config.evaluation, lane
        self._evaluator = Evaluator(resolved, stepper=lane)
        self._under_way: tuple[Iterator[None], Parameters] | None = None
        self._due_steps = self._version = self._most_faults = 0
        self.envs = self._evaluator.envs

    def offer(self, parameters: Parameters, own_steps: int) -> None:
        """Begins to evaluate these weights, if that is due after so many steps of this actor."""
        is_due = own_steps >= self._due_steps and parameters.version > self._version
        is_rested = self._evaluator.steps <= self._settings.cpu_share * own_steps
        if is_due and is_rested and not self._under_way:
            self._due_steps = own_steps + self._settings.every_steps
            self._under_way = (self._evaluator.play(parameters.weights), parameters)
            self._version = parameters.version
            self._most_faults = self.envs.faults + self._settings.episodes
            next(self._under_way[0])

    def take_turn(self) -> Evaluation | None:
        """Answers the clients that are being evaluated, and returns any finished evaluation."""
        if not (self._under_way and (self._lane.rows or self._lane.faults)):
            return None
        turns, parameters = self._under_way
        for _ in range(2):  # the first takes the rows and decides, and the second sends the actions
            if next(turns, self) is self:
                self._under_way, scores = None, self._evaluator.scores()
                assert scores
                return Evaluation(run_id=parameters.run_id, scores=scores, parameters=parameters)
        if self.envs.faults > self._most_faults:  # or it would keep every episode from training
            log.warning("an evaluation is given up, since its episodes keep being cut")
            self._under_way = None
            self._lane.abandon()
        return None
