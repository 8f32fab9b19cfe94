"""The evaluator program: scores the newest parameters, and hands them back with the scores."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import closing

from apex_zmq import pulse
from apex_zmq.config.schema import EvaluationSettings
from apex_zmq.parts.evaluator import Evaluator
from apex_zmq.resolve import Plan
from apex_zmq.roles.follower import Follower
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.joining import plan_for
from apex_zmq.seeds import seed_global_generators
from apex_zmq.threads import torch_threads
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import Evaluation, Parameters, Scores

log = logging.getLogger(__name__)

_MOST_SHARE = 0.5  # of one core, which even the evaluation under way does not exceed
_FREE_SECONDS = 2.0


def run_evaluator(
    board: Board, interrupt: Interrupt, own: Plan | None, allowed_imports: Collection[str]
) -> None:
    with Follower(board, "evaluator", interrupt) as follower, torch_threads(1):
        for run in follower.runs():
            plan = plan_for(run, own, allowed_imports)
            if not plan.config.evaluation.episodes:
                log.info("evaluation.episodes is 0, so there is nothing to evaluate")
                return
            seed_global_generators(plan.config.seed, 1)
            with closing(Evaluator(plan)) as evaluator:
                program = _Program(evaluator, plan.config.evaluation, run.run_id, follower)
                program.evaluate_in_turns()
                program.evaluate_last_weights(interrupt)


class _Program:
    """It rests rather than runs at a low priority, at which it might never finish."""

    def __init__(
        self, evaluator: Evaluator, settings: EvaluationSettings, run_id: str, follower: Follower
    ) -> None:
        self._evaluator = evaluator
        self._settings = settings
        self._run_id = run_id
        self._follower = follower
        self._began, self._cpu_before = time.monotonic(), time.process_time()

    def evaluate_in_turns(self) -> None:
        follower, settings, version, due_steps, due_time = self._follower, self._settings, 0, 0, 0.0
        while follower.following:
            beat = follower.beat
            if time.monotonic() < due_time:
                follower.pause("its next turn (evaluation.cpu_share)", 0.05, quietly=True)
            elif not beat or beat.version <= version or beat.env_steps < due_steps:
                follower.pause("more training (evaluation.every_steps)", 0.05, quietly=True)
            elif not (parameters := follower.board.read(Parameters, run_id=self._run_id)):
                follower.pause("the learner's parameters", 0.05)
            else:
                follower.activity.work()
                began, cpu_began = time.monotonic(), self._evaluator.envs.cpu_seconds
                scores = self._evaluator.evaluate(parameters.weights, self._keep_pace)
                cpu_seconds = self._evaluator.envs.cpu_seconds - cpu_began
                due_time = began + cpu_seconds / settings.cpu_share
                version, due_steps = parameters.version, beat.env_steps + settings.every_steps
                if scores and follower.following:
                    self._hand_in(scores, parameters, lambda: follower.following)

    def evaluate_last_weights(self, interrupt: Interrupt) -> None:
        """A run that has reached a limit asks for this, and waits for it for a stated time."""
        follower, stop = self._follower, self._follower.stop
        if not (stop and stop.run_id == self._run_id and stop.final_seconds):
            return
        deadline = time.monotonic() + stop.final_seconds

        def may_go_on(extra_seconds: float = 0.0) -> bool:
            is_awaited = follower.beat is not None and not interrupt.requested
            return is_awaited and time.monotonic() < deadline + extra_seconds

        while may_go_on():
            parameters = follower.board.read(Parameters, run_id=self._run_id)
            if parameters and parameters.version == stop.final_version:
                follower.activity.work()
                if scores := self._evaluator.evaluate(parameters.weights, may_go_on):
                    self._hand_in(scores, parameters, lambda: may_go_on(2.0))
                return
            follower.pause("the learner's last parameters", 0.02)

    def _keep_pace(self) -> bool:
        """Rests while it has used too much of the run's time. Returns whether to go on."""
        share = max(self._settings.cpu_share, _MOST_SHARE)
        while self._follower.following:
            used = self._evaluator.envs.cpu_seconds - self._cpu_before
            if used < _FREE_SECONDS + share * (time.monotonic() - self._began):
                return True
            pulse.beat()
            time.sleep(0.05)
        return False

    def _hand_in(self, scores: Scores, parameters: Parameters, go_on: Callable[[], bool]) -> None:
        follower, topic = self._follower, self._follower.activity.id
        evaluation = Evaluation(run_id=self._run_id, scores=scores, parameters=parameters)
        log.info("after %d updates: %.2f", parameters.version, scores.mean)
        pulse.progress()
        while go_on() and not follower.board.post(evaluation, topic):
            follower.pause("the store", 0.1)
        while go_on() and follower.board.read(Evaluation, topic):
            follower.pause("the learner to take an evaluation", 0.05)
