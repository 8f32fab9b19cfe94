"""The whole run in one process. Nothing here depends on the clock, so a seed repeats exactly."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from apex_zmq.actor.actor import Actor
from apex_zmq.experience.chunks import Chunk
from apex_zmq.launch.serial_evaluation import SerialEvaluation
from apex_zmq.learner.feed.batches import Priorities
from apex_zmq.learner.feed.loader import LoadedBatch
from apex_zmq.learner.learner import Learner
from apex_zmq.learner.loop import train_until_stopped
from apex_zmq.monitoring.resume_losses import ReplayLoss
from apex_zmq.replay.base_shard import ReplayShard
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
        stack.enter_context(learner.trainer.kernels(repeats=True))
        replay = stack.enter_context(_kept_replay(learner))  # it is saved after the checkpoint
        stack.enter_context(learner.recording())
        evaluation = stack.enter_context(closing(SerialEvaluation(learner)))
        kwargs, threads = learner.curriculum.kwargs, config.actors.threads
        options = {"synchronous": True, "kwargs": kwargs, "threads": threads}
        actors = []
        for number in range(0 if resolved.is_offline else count):
            own_envs = stack.enter_context(closing(resolved.environments(envs, **options)))
            assignment = ActorAssignment(
                index=assigned + number, first_env=number * envs, total_envs=count * envs
            )
            actors.append(Actor(resolved, own_envs, assignment, learner.self_play))
        _Serial(learner, replay, actors, evaluation, interrupt).run()


@contextmanager
def _kept_replay(learner: Learner) -> Iterator[ReplayShard]:
    config, run_dir = learner.resolved.config, learner.run_dir
    if learner.pipeline.dataset:
        yield learner.pipeline.dataset
        return
    rng = generator(config.seed, Stream.REPLAY)
    replay = make_shard(config, learner.layout, learner.lineage, run_dir.snapshots, rng=rng)
    ReplayLoss(config, run_dir).record_kept(replay.counts.steps_kept)
    try:
        yield replay
    except KeyboardInterrupt:  # it may have come in the middle of an insert
        replay.abandon()
        raise
    finally:
        replay.save()


class _Serial:
    def __init__(
        self,
        learner: Learner,
        replay: ReplayShard,
        actors: list[Actor],
        evaluation: SerialEvaluation,
        interrupt: Interrupt,
    ) -> None:
        self._learner = learner
        self._actors = actors
        self._turns = itertools.cycle(actors)
        self._evaluation = evaluation
        self._interrupt = interrupt
        self._replay = replay
        self._priorities: list[Priorities] = []
        self._batches: list[LoadedBatch] = []
        self._has_acted = self._may_draw = False

    def run(self) -> None:
        train_until_stopped(self, self._learner.trainer.group)
        for actor in self._actors:
            for chunk in actor.finish():
                self._insert(actor, chunk)
        self._evaluation.evaluate_last_weights(lambda: not self._interrupt.requested)

    def take_turn(self) -> int | None:
        return self._learner.stats.env_steps if self._going() else None

    def next_batch(self) -> LoadedBatch | None:
        """Returns the next batch. If the replay has none due, evaluates, acts and returns None.

        A prioritized replay without `replay.samples_per_step` gives one batch for each actor's
        turn.
        """
        learner = self._learner
        if not self._batches and self._may_draw:
            self._batches = learner.pipeline.draw(self._replay, self._priorities)
            self._priorities = []
            learner.stats.record_replay(self._replay.counts)
            self._may_draw = bool(self._batches) and not learner.pipeline.is_unpaced
        if self._batches:
            return self._batches.pop(0)
        if self._has_acted:
            self._evaluation.take_turn(self._going)
        if self._actors and self._going():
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
        return not self._learner.stopping.reason

    def _act(self, actor: Actor) -> None:
        stats, limit = self._learner.stats, self._learner.resolved.config.stop.env_steps
        actor.load(self._learner.parameters())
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
