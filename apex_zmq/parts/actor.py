"""Steps environments with a policy, and turns what happens into chunks."""

import os
import socket
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from apex_zmq.algorithms.base import Exploration
from apex_zmq.envs.vector import Environments
from apex_zmq.experience.chunks import Chunk, Chunker
from apex_zmq.experience.rows import Step, is_step
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.policy import Agent
from apex_zmq.resolve import Plan
from apex_zmq.seeds import Stream, env_seed, generator
from apex_zmq.transport.messages import RECENT_EPISODES, Progress
from apex_zmq.transport.notices import Parameters, Seat


class Actor:
    def __init__(self, plan: Plan, envs: Environments, seat: Seat) -> None:
        seed = plan.config.seed
        self.seat = seat  # its index stays; its place moves as other actors come and go
        self.run_env_steps = 0  # of all actors, as last heard
        self.version = -1
        self.env_steps = 0
        self.sync_seconds = 0.0
        self.onlookers: list[Callable[[Step], None]] = []  # called after each step
        self._chunk_length = plan.config.actors.chunk_length
        self._envs = envs
        self._agent = Agent(plan)
        if plan.config.learner.mixed_precision:
            use_bfloat16(self._agent.algorithm.network, torch.device("cpu"), trained=False)
        self._layout = self._agent.algorithm.layout
        self._chunker = Chunker(self._layout)
        self._rng = generator(seed, Stream.EXPLORATION, seat.index)
        self._step = envs.reset(env_seed(seed, Stream.ENVIRONMENTS, seat.index, envs.count))
        self._scores = np.zeros(envs.count)
        self._episodes = 0
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._reported_version = 0
        self._chunks = 0
        self._compute_seconds = 0.0

    @property
    def exploration(self) -> Exploration:
        places = self.seat.first_env + np.arange(self._envs.count)
        rung = places / max(1, self.seat.total_envs - 1)
        return Exploration(self._rng, rung, max(self.run_env_steps, self.env_steps))

    @property
    def chunk_is_full(self) -> bool:
        return self._chunker.ready_rows >= self._chunk_length

    def load(self, parameters: Parameters) -> None:
        """In lockstep a rollout has one set of weights, so none are taken while it lasts."""
        busy = self._layout.flow == "lockstep" and self._chunker.has_unsent_rows
        if parameters.version != self.version and not busy:
            self._agent.load(parameters.weights)
            self.version = parameters.version

    def step(self) -> None:
        steps = int(is_step(self._step.flags).sum())
        self._step = self._envs.step(self._record_row())
        self.env_steps += steps
        self._scores += self._step.reward
        ended = ~is_step(self._step.flags)
        if ended.any():
            self._episodes += int(ended.sum())
            self._returns.extend(self._scores[ended].tolist())
            self._scores[ended] = 0
        for onlooker in self.onlookers:
            onlooker(self._step)

    def cut(self) -> Chunk | None:
        """The steps whose windows are whole, if there are any."""
        if not self._chunker.ready_rows:
            return None
        began, algorithm = time.monotonic(), self._agent.algorithm
        algorithm.env_steps = self.exploration.env_steps
        rows = self._chunker.cut(self._step._asdict())
        chunk = Chunk.pack(rows, algorithm.describe_items(rows), self._layout)
        self._reported_version = max(0, int(rows["version"][0, self._layout.window.before]))
        self._chunks += 1
        self._compute_seconds += time.monotonic() - began
        return chunk

    def finish(self) -> Chunk | None:
        """All the steps that are left. The actor cannot step again."""
        self._record_row()
        self._chunker.finish()
        return self.cut()

    def progress(self, steps_dropped: int = 0) -> Progress:
        return Progress(
            index=self.seat.index,
            host=socket.gethostname(),
            pid=os.getpid(),
            env_steps=self.env_steps,
            steps_dropped=steps_dropped,
            episodes=self._episodes,
            returns=list(self._returns),
            version=self._reported_version,
            info=self._envs.infos.means(),
            chunks=self._chunks,
            compute_seconds=self._compute_seconds,
            sync_seconds=self.sync_seconds,
        )

    def _record_row(self) -> np.ndarray:
        decision = self._agent.decide(self._step, self.exploration)
        acted = {"action": decision.action, "version": np.full(self._envs.count, self.version)}
        self._chunker.append({**self._step._asdict(), **acted, **decision.notes})
        return decision.action
