"""The evaluator program: scores the newest weights, and sends weights and scores to the learner."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import closing

from apex_zmq.cluster.joining import config_for
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.config.evaluation import EvaluationSettings
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.fitting.choices import fit_actors
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import seed_global_generators
from apex_zmq.self_play.exchange import follow_pool
from apex_zmq.system import watchdog
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.transport.records import Evaluation, Parameters, Scores
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_MOST_SHARE = 0.5  # of one core; above it, the evaluator rests even within an evaluation
_FREE_SECONDS = 2.0  # of CPU time, before that share applies


def run_evaluator(
    store: StoreClient,
    interrupt: Interrupt,
    own: ResolvedConfig | None,
    allowed_imports: Collection[str],
) -> None:
    with RunWatcher(store, "evaluator", interrupt) as watcher, torch_threads(1):
        for run in watcher.runs():
            resolved = config_for(run, own, allowed_imports)
            if not resolved.config.evaluation.episodes:
                log.info("evaluation.episodes is 0, so there is nothing to evaluate")
                return
            if resolved.config.has_clients:
                log.info("the actors evaluate on their own clients, so no evaluator is needed")
                return
            seed_global_generators(resolved.config.seed, 1)
            on_cpu = fit_actors(resolved, Hardware.here()).config.actors.device == "cpu"
            pool = follow_pool(resolved.config, store, run.run_id)
            evaluator = make_evaluator(resolved, pool, device="cpu" if on_cpu else "auto")
            with closing(evaluator):
                program = _Program(evaluator, resolved.config.evaluation, run.run_id, watcher)
                program.evaluate_in_turns()
                program.evaluate_last_weights(interrupt)


class _Program:
    """Evaluates a run, sleeping to keep to `evaluation.cpu_share`: low priority may starve it."""

    def __init__(
        self, evaluator: Evaluator, settings: EvaluationSettings, run_id: str, watcher: RunWatcher
    ) -> None:
        self._evaluator = evaluator
        self._settings = settings
        self._run_id = run_id
        self._watcher = watcher
        self._began, self._cpu_before = time.monotonic(), time.process_time()

    def evaluate_in_turns(self) -> None:
        watcher, settings = self._watcher, self._settings
        version, due_steps, due_time = 0, 0, 0.0
        while watcher.following:
            beat = watcher.beat
            if time.monotonic() < due_time:
                watcher.pause("its next turn (evaluation.cpu_share)", 0.05, quietly=True)
            elif not beat or beat.version <= version or beat.env_steps < due_steps:
                watcher.pause("more training (evaluation.every_steps)", 0.05, quietly=True)
            elif not (parameters := watcher.store.read(Parameters, run_id=self._run_id)):
                watcher.pause("the learner's parameters", 0.05)
            else:
                watcher.activity.work()
                began, cpu_began = time.monotonic(), self._evaluator.envs.cpu_seconds
                scores = self._evaluator.evaluate(parameters.weights, self._keep_pace)
                cpu_seconds = self._evaluator.envs.cpu_seconds - cpu_began
                cpu_seconds -= self._evaluator.confirming_seconds
                due_time = began + cpu_seconds / settings.cpu_share
                version, due_steps = parameters.version, beat.env_steps + settings.every_steps
                if scores and watcher.following:
                    self._hand_in(scores, parameters, lambda: watcher.following)

    def evaluate_last_weights(self, interrupt: Interrupt) -> None:
        """Evaluates the last weights of a run that has reached a limit, if the learner asks."""
        watcher, stop = self._watcher, self._watcher.stop
        if not (stop and stop.run_id == self._run_id and stop.final_seconds):
            return
        deadline = time.monotonic() + stop.final_seconds

        def may_go_on(extra_seconds: float = 0.0) -> bool:
            is_awaited = watcher.beat is not None and not interrupt.requested
            return is_awaited and time.monotonic() < deadline + extra_seconds

        while may_go_on():
            parameters = watcher.store.read(Parameters, run_id=self._run_id)
            if parameters and parameters.version == stop.final_version:
                watcher.activity.work()
                if scores := self._evaluator.evaluate(parameters.weights, may_go_on):
                    self._hand_in(scores, parameters, lambda: may_go_on(2.0))
                return
            watcher.pause("the learner's last parameters", 0.02)

    def _keep_pace(self) -> bool:
        """Sleeps while the evaluator is above its share of a core. Returns whether to go on."""
        share = max(self._settings.cpu_share, _MOST_SHARE)
        while self._watcher.following:
            used = self._evaluator.envs.cpu_seconds - self._cpu_before
            if used < _FREE_SECONDS + share * (time.monotonic() - self._began):
                return True
            watchdog.beat()
            time.sleep(0.05)
        return False

    def _hand_in(self, scores: Scores, parameters: Parameters, go_on: Callable[[], bool]) -> None:
        watcher, topic = self._watcher, self._watcher.activity.id
        evaluation = Evaluation(run_id=self._run_id, scores=scores, parameters=parameters)
        log.info("after %d updates: %.2f", parameters.version, scores.mean)
        watchdog.progress()
        while go_on() and not watcher.store.post(evaluation, topic):
            watcher.pause("the store", 0.1)
        while go_on() and watcher.store.read(Evaluation, topic):
            watcher.pause("the learner to take an evaluation", 0.05)
