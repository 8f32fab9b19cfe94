"""The whole run in one process. Nothing here depends on the clock, so a seed repeats exactly."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from apex_zmq.actor.actor import Actor
from apex_zmq.experience.chunks import Chunk
from apex_zmq.launch.serial_evaluation import SerialEvaluation
from apex_zmq.learner.batches import LoadedBatch, Priorities
from apex_zmq.learner.learner import Learner
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.replay.shard import make_shard
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, generator, keeping_global_generators, seed_global_generators
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.transport.records import ActorAssignment


def train_serially(
    resolved: ResolvedConfig,
    run_dir: RunDirectory,
    started: float,
    initial: Path | None,
    interrupt: Interrupt,
    on_report: Callable[[], None],
) -> None:
    config = resolved.config
    count, envs = config.actors.count, config.actors.envs
    with ExitStack() as stack:
        stack.enter_context(torch_threads(config.learner.threads or 1))
        stack.enter_context(keeping_global_generators())
        learner = Learner(resolved, run_dir, started, initial)
        learner.on_report = on_report
        assigned = learner.stats.actors.assigned
        seed_global_generators(config.seed, 2 + assigned)
        stack.enter_context(learner.recording())
        evaluation = stack.enter_context(closing(SerialEvaluation(resolved, learner)))
        kwargs = learner.curriculum.kwargs
        actors = [
            Actor(
                resolved,
                stack.enter_context(
                    closing(resolved.environments(envs, synchronous=True, kwargs=kwargs))
                ),
                ActorAssignment(
                    index=assigned + index, first_env=index * envs, total_envs=count * envs
                ),
            )
            for index in range(count)
        ]
        _Serial(resolved, learner, actors, evaluation, interrupt).run()


class _Serial:
    def __init__(
        self,
        resolved: ResolvedConfig,
        learner: Learner,
        actors: list[Actor],
        evaluation: SerialEvaluation,
        interrupt: Interrupt,
    ) -> None:
        self._config = resolved.config
        self._learner = learner
        self._actors = actors
        self._turns = itertools.cycle(actors)
        self._evaluation = evaluation
        self._interrupt = interrupt
        self._replay = make_shard(
            resolved.config,
            learner.layout,
            learner.lineage,
            learner.run_dir.snapshots,
            rng=generator(resolved.config.seed, Stream.REPLAY),
        )
        self._priorities: list[Priorities] = []
        self._batches: list[LoadedBatch] = []
        self._has_acted = self._may_draw = False

    def run(self) -> None:
        train_until_stopped(self, self._learner.trainer.group)
        for actor in self._actors:
            for chunk in actor.finish():
                self._insert(actor, chunk)
        self._replay.save()
        self._evaluation.evaluate_last_weights(lambda: not self._interrupt.requested)

    def take_turn(self) -> int | None:
        return self._learner.stats.env_steps if self._going() else None

    def next_batch(self) -> LoadedBatch | None:
        """Draws batches until the replay has no more to give, and then lets the others work.

        A table without `replay.samples_per_step` gives one request's batches for each chunk.
        """
        learner, ratio = self._learner, self._config.replay.samples_per_step
        if not self._batches and self._may_draw:
            self._batches = learner.pipeline.draw(self._replay, self._priorities)
            self._priorities = []
            learner.stats.record_replay(self._replay.counts)
            is_endless = learner.layout.rules.replays and ratio is None
            self._may_draw = bool(self._batches) and not is_endless
        if self._batches:
            return self._batches.pop(0)
        if self._has_acted:
            self._evaluation.take_turn(self._going)
        if self._going():
            self._act(next(self._turns))
        self._has_acted = self._may_draw = True
        return None

    def train(self, batch: LoadedBatch, env_steps: int) -> None:
        self._priorities += self._learner.train(batch, env_steps)

    def _going(self) -> bool:
        if self._interrupt.requested:
            self._learner.stop("interrupted")
        self._learner.run_periodic_tasks()
        self._replay.run_periodic_tasks()
        return not self._learner.stop_reason

    def _act(self, actor: Actor) -> None:
        stats, limit = self._learner.stats, self._config.stop.env_steps
        actor.load(self._learner.snapshot().parameters(""))
        actor.use_pool(self._learner.pool.members if self._learner.pool else ())
        actor.run_env_steps = stats.env_steps
        actor.envs.change(self._learner.curriculum.kwargs)
        others = stats.env_steps - actor.env_steps
        while not actor.chunk_is_full and self._going():
            actor.step()
            if limit is not None and others + actor.env_steps >= limit:
                break
        self._insert(actor, actor.cut())

    def _insert(self, actor: Actor, chunk: Chunk | None) -> None:
        if chunk:
            self._replay.insert(chunk, actor.progress())
        self._learner.stats.record_actor(actor.progress())
        self._learner.stats.record_replay(self._replay.counts)
