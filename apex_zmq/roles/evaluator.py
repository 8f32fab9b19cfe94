"""The evaluator program: scores the newest parameters, and hands them back with the scores."""

import logging
import statistics
import time
from collections.abc import Collection
from contextlib import closing

from apex_zmq.config.schema import EvaluationSettings
from apex_zmq.parts.evaluator import Evaluator
from apex_zmq.resolve import Plan
from apex_zmq.roles.follower import Follower
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.joining import plan_for
from apex_zmq.threads import torch_threads
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import Evaluation, Parameters

log = logging.getLogger(__name__)


def run_evaluator(
    board: Board, interrupt: Interrupt, own: Plan | None, allowed_imports: Collection[str]
) -> None:
    with Follower(board, "evaluator", interrupt) as follower, torch_threads(1):
        for run in follower.runs():
            plan = plan_for(run, own, allowed_imports)
            with closing(Evaluator(plan, lambda: follower.following)) as evaluator:
                _evaluate(evaluator, plan.config.evaluation, run.run_id, follower)


def _evaluate(
    evaluator: Evaluator, settings: EvaluationSettings, run_id: str, follower: Follower
) -> None:
    # It rests rather than runs at a low priority, at which a busy host would never let it finish.
    board, version, due_steps, due_time = follower.board, 0, 0, 0.0
    while follower.following:
        beat = follower.beat
        if time.monotonic() < due_time:
            follower.pause("its next turn (evaluation.cpu_share)", 0.05, quietly=True)
        elif not beat or beat.version <= version or beat.env_steps < due_steps:
            follower.pause("more training (evaluation.every_steps)", 0.05, quietly=True)
        elif not (parameters := board.read(Parameters, run_id=run_id)):
            follower.pause("the learner's parameters", 0.05)
        else:
            follower.activity.work()
            began, cpu_began = time.monotonic(), time.process_time()
            returns = evaluator.evaluate(parameters.weights)
            due_time = began + (time.process_time() - cpu_began) / settings.cpu_share
            version, due_steps = parameters.version, beat.env_steps + settings.every_steps
            _hand_in(Evaluation(run_id=run_id, returns=returns, parameters=parameters), follower)


def _hand_in(evaluation: Evaluation, follower: Follower) -> None:
    board, topic = follower.board, follower.activity.id
    while follower.following and not board.post(evaluation, topic):
        follower.pause("the store", 0.1)
    if follower.following:
        mean = statistics.fmean(evaluation.returns)
        log.info("after %d updates: %.2f", evaluation.parameters.version, mean)
    while follower.following and board.read(Evaluation, topic):
        follower.pause("the learner to take an evaluation", 0.2)
