"""Steps environments with a policy, and turns what happens into chunks."""

import os
import socket
import time
from collections.abc import Callable

import numpy as np

from apex_zmq.agent import Agent, Exploring
from apex_zmq.envs.episodes import EpisodeTracker, RecentEpisodes
from apex_zmq.envs.pool import Environments
from apex_zmq.experience.chunker import Chunker
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.rows import FIRST, Columns, Step
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed, generator
from apex_zmq.self_play.opponents import Opponents
from apex_zmq.self_play.pool import Members
from apex_zmq.system.devices import pick_device
from apex_zmq.transport.messages import Progress
from apex_zmq.transport.records import ActorAssignment, Parameters


class Actor:
    def __init__(
        self, resolved: ResolvedConfig, envs: Environments, assignment: ActorAssignment
    ) -> None:
        seed = resolved.config.seed
        self.assignment = assignment  # its index stays; its place moves as other actors come and go
        self.run_env_steps = 0  # of all actors, as last heard
        self.version = -1
        self.env_steps = 0
        self.sync_seconds = 0.0
        self.callbacks: list[Callable[[Step], None]] = []  # called after each step
        self.envs = envs
        device = pick_device(resolved.config.actors.device, "actors.device")
        self._agent = Agent(resolved, envs.slots, device)
        if resolved.config.learner.mixed_precision:
            use_bfloat16(self._agent.algorithm.network, device, trained=False)
        self._layout = self._agent.algorithm.layout
        self._chunker = Chunker(self._layout, envs.slots, resolved.config.actors.chunk_length)
        self._rng = generator(seed, Stream.EXPLORATION, assignment.index)
        self._tracker = EpisodeTracker(envs.slots, len(envs.metrics))
        self._recent = RecentEpisodes(envs.metrics)
        self._has_acted_since_cut = False
        self._reported_version = 0
        self._chunks = self._steps_dropped = 0
        self._compute_seconds = self._largest_reward = 0.0
        self._opponents = None
        if resolved.config.self_play.enabled:
            rng = generator(seed, Stream.OPPONENTS, 1 + assignment.index)
            self._opponents = Opponents(resolved, envs, rng, members_at_once=2, quota=envs.count)
        self._observe(envs.reset(env_seed(seed, Stream.ENVIRONMENTS, assignment.index, envs.count)))

    @property
    def exploration(self) -> Exploring:
        """Returns how each of the environments that are ready should explore."""
        return self._exploration_of(self._step.envs)

    @property
    def chunk_is_full(self) -> bool:
        return self._chunker.is_full

    def load(self, parameters: Parameters) -> None:
        """Loads new weights. Where a chunk has one version, none are taken while it lasts."""
        holds_weights = self._layout.rules.holds_weights
        if parameters.version == self.version or (holds_weights and self._has_acted_since_cut):
            return
        self._agent.load(parameters.weights)
        self.version = parameters.version
        if self._opponents:
            self._opponents.stand_in = parameters.weights
        if holds_weights and not self._layout.rules.sends_gradients:
            self._steps_dropped += self._chunker.drop_unfinished()

    def use_pool(self, members: Members) -> None:
        """In self-play, later games draw their opponents from these."""
        if self._opponents:
            self._opponents.members = members

    def step(self) -> None:
        """Acts in the environments that are ready, and takes the rows of those that are next."""
        slots, actions = self._step.envs, self._act()
        if self._opponents:
            slots, actions = self._opponents.answer(actions, self._exploration_of)
        self._observe(self.envs.step(slots, actions))
        step = self._step
        self.env_steps += len(step.flags) - int(np.count_nonzero(step.flags & FIRST))
        for callback in self.callbacks:
            callback(step)

    def cut(self) -> Chunk | None:
        """Returns the steps whose windows are whole, if there are any."""
        rows = self._chunker.cut()
        return self._pack(rows) if rows else None

    def finish(self) -> list[Chunk]:
        """Returns all the steps that are left. The actor cannot step again."""
        self._act()
        return [self._pack(rows) for rows in self._chunker.finish()]

    def progress(self, steps_dropped: int = 0) -> Progress:
        return Progress(
            index=self.assignment.index,
            host=socket.gethostname(),
            pid=os.getpid(),
            env_steps=self.env_steps,
            steps_dropped=steps_dropped + self._steps_dropped,
            episodes=self._recent.count,
            returns=list(self._recent.returns),
            version=self._reported_version,
            info=self._recent.info_means(),
            env_faults=self.envs.faults,
            latest_fault=self.envs.latest_fault,
            largest_reward=self._largest_reward,
            chunks=self._chunks,
            compute_seconds=self._compute_seconds,
            sync_seconds=self.sync_seconds,
        )

    def _exploration_of(self, slots: np.ndarray) -> Exploring:
        places = self.assignment.first_env + slots // self.envs.seats
        rank = places / max(1, self.assignment.total_envs - 1)
        return Exploring(self._rng, rank, max(self.run_env_steps, self.env_steps))

    def _observe(self, step: Step) -> None:
        step = self._step = self._opponents.learning_rows(step) if self._opponents else step
        if len(failed := self.envs.failed):
            self._chunker.truncate(failed)
            self._tracker.end(failed)
        self._chunker.observe(step)
        if episodes := self._tracker.add(step):
            self._recent.add(episodes)

    def _act(self) -> np.ndarray:
        if not len(envs := self._step.envs):
            return self.envs.no_actions
        decision = self._agent.decide(self._step, self.exploration)
        acted = {"action": decision.action, "version": np.full(len(envs), self.version)}
        self._chunker.record(envs, acted | decision.extras)
        self._has_acted_since_cut = True
        return decision.action

    def _pack(self, rows: Columns) -> Chunk:
        began = time.monotonic()
        items = self._agent.describe_items(rows, self.exploration.env_steps)
        chunk = Chunk.pack(rows, items, self._layout)
        self._reported_version = max(0, int(rows["version"][0, self._layout.window.before]))
        self._has_acted_since_cut = False
        self._largest_reward = max(self._largest_reward, float(np.abs(rows["reward"]).max()))
        self._chunks += 1
        self._compute_seconds += time.monotonic() - began
        return chunk
