"""The whole run in one process. Nothing here depends on the clock, so a seed repeats exactly."""

from contextlib import ExitStack, closing
from pathlib import Path

from apex_zmq.experience.chunks import Chunk
from apex_zmq.launch.serial_evaluation import SerialEvaluation
from apex_zmq.parts.actor import Actor
from apex_zmq.parts.feeder import Priorities
from apex_zmq.parts.learner import Learner
from apex_zmq.parts.replay import make_replay
from apex_zmq.resolve import Plan
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.run_dir import RunDirectory
from apex_zmq.seeds import Stream, generator, keeping_global_generators, seed_global_generators
from apex_zmq.threads import torch_threads
from apex_zmq.transport.notices import Seat


def train_serially(
    plan: Plan, run_dir: RunDirectory, started: float, initial: Path | None, interrupt: Interrupt
) -> None:
    config = plan.config
    count, envs = config.actors.count, config.actors.envs
    with ExitStack() as stack:
        stack.enter_context(torch_threads(config.learner.threads or 1))
        stack.enter_context(keeping_global_generators())
        learner = Learner(plan, run_dir, started, initial)
        seated = learner.ledger.actors.seated
        seed_global_generators(config.seed, 2 + seated)
        stack.enter_context(learner.recording())
        evaluation = stack.enter_context(closing(SerialEvaluation(plan, learner)))
        actors = [
            Actor(
                plan,
                stack.enter_context(closing(plan.environments(envs, synchronous=True))),
                Seat(index=seated + index, first_env=index * envs, total_envs=count * envs),
            )
            for index in range(count)
        ]
        _Serial(plan, learner, actors, evaluation, interrupt).run()


class _Serial:
    def __init__(
        self,
        plan: Plan,
        learner: Learner,
        actors: list[Actor],
        evaluation: SerialEvaluation,
        interrupt: Interrupt,
    ) -> None:
        self._config = plan.config
        self._learner = learner
        self._actors = actors
        self._evaluation = evaluation
        self._interrupt = interrupt
        self._replay = make_replay(
            plan.config,
            learner.layout,
            learner.lineage,
            learner.run_dir.snapshots,
            rng=generator(plan.config.seed, Stream.REPLAY),
        )
        self._priorities: list[Priorities] = []

    def run(self) -> None:
        turn = 0
        while self._going():
            self._act(self._actors[turn % len(self._actors)])
            self._learn()
            self._evaluation.take_turn(self._going)
            turn += 1
        for actor in self._actors:
            for chunk in actor.finish():
                self._insert(actor, chunk)
        self._replay.save()
        self._evaluation.evaluate_last_weights(lambda: not self._interrupt.requested)

    def _going(self) -> bool:
        if self._interrupt.requested:
            self._learner.stop("interrupted")
        self._learner.keep_house()
        self._replay.keep_house()
        return not self._learner.stop_reason

    def _act(self, actor: Actor) -> None:
        ledger, limit = self._learner.ledger, self._config.stop.env_steps
        actor.load(self._learner.snapshot().parameters(""))
        actor.run_env_steps = ledger.env_steps
        others = ledger.env_steps - actor.env_steps
        while not actor.chunk_is_full and self._going():
            actor.step()
            if limit is not None and others + actor.env_steps >= limit:
                break
        self._insert(actor, actor.cut())

    def _insert(self, actor: Actor, chunk: Chunk | None) -> None:
        if chunk:
            self._replay.insert(chunk, actor.progress())
        self._learner.ledger.hear_actor(actor.progress())
        self._learner.ledger.hear_replay(self._replay.counts)

    def _learn(self) -> None:
        """Empties a queue, or spends the credit that the chunk earned: without a ratio, a batch."""
        learner = self._learner
        endless = not learner.layout.queued and self._config.replay.samples_per_step is None
        while self._going():
            loaded = learner.feeder.draw(self._replay, self._priorities)
            self._priorities = learner.train(loaded) if loaded else []
            learner.ledger.hear_replay(self._replay.counts)
            if not loaded or endless:
                return
