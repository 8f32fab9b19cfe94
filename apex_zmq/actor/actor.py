"""Steps environments with a policy, and packs the time steps into chunks to send to the replay."""

import os
import socket
import time
from collections.abc import Callable

import numpy as np

from apex_zmq import self_play
from apex_zmq.acting.agent import Agent
from apex_zmq.actor.hindsight_copies import HindsightCopies
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.episodes import (
    Episodes,
    EpisodeTracker,
    FirstEpisodes,
    RecentAgentReturns,
    RecentEpisodes,
)
from apex_zmq.envs.stepping.unchanged import UnchangedObservations
from apex_zmq.experience.chunker import Chunker
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.rows import FIRST, Columns, Step
from apex_zmq.flows import FLOWS
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import Stream, env_seed, generator
from apex_zmq.spaces.actions import saturated_share
from apex_zmq.system.devices import pick_device
from apex_zmq.transport.messages import MOST_UNCHANGED, Progress
from apex_zmq.transport.records import ActorAssignment, Parameters

_ROUNDING = 1e-5  # of a stored action, on its way to the environment and back


class Actor:
    def __init__(
        self,
        resolved: ResolvedConfig,
        envs: Environments,
        assignment: ActorAssignment,
        pool: self_play.Pool | None = None,
    ) -> None:
        seed = resolved.config.seed
        self.assignment = assignment  # `first_env` changes as other actors come and go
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
        self._flow = FLOWS[self._layout.flow]
        self._chunker = Chunker(
            self._layout.window,
            envs.slots,
            resolved.config.actors.chunk_length,
            looks_ahead=self._flow.sends_last_row_early,
        )
        self._rng = generator(seed, Stream.EXPLORATION, assignment.index)
        self._ranks = np.zeros(envs.slots)
        self._hindsight = None
        if resolved.config.replay.hindsight:
            self._hindsight = HindsightCopies(resolved.config, envs, self._layout, assignment.index)
        self._tracker = EpisodeTracker(envs.slots, len(envs.metrics))
        self._recent = RecentEpisodes(envs.metrics)
        self._agent_returns = RecentAgentReturns(envs.agent_metrics, envs.seats)
        self._first = FirstEpisodes(envs.slots)
        self._unchanged = UnchangedObservations(envs.spaces.observation, envs.slots)
        self._has_acted_since_cut = False
        self._reported_version = 0
        self._chunks = self._steps_dropped = 0
        self._compute_seconds = self._largest_reward = 0.0
        self._saturated: float | None = None
        self._self_play = self_play.for_actor(resolved, envs, assignment.index, pool)
        self._observe(envs.reset(env_seed(seed, Stream.ENVIRONMENTS, assignment.index, envs.count)))

    @property
    def chunk_is_full(self) -> bool:
        return self._chunker.is_full or bool(self._hindsight and self._hindsight.ready)

    @property
    def is_awaited(self) -> bool:
        """Returns whether a client is waiting for its action, so that all else should wait."""
        return self.envs.is_external and len(self._step.envs) > 0

    def expect_clients(self, count: int) -> None:
        """Sizes the chunks for so many clients, in place of the most that may come."""
        self._chunker.segments_in_a_block = max(count, 1)

    def load(self, parameters: Parameters) -> None:
        """Loads new weights, except in mid-chunk if the algorithm needs one policy per chunk."""
        is_holding = self._flow.holds_weights and self._has_acted_since_cut
        if parameters.version == self.version or is_holding:
            return
        self._agent.load(parameters.weights)
        self.version = parameters.version
        self._self_play.use_weights(parameters.weights)
        if self._flow.drops_unfinished_unrolls:
            self._steps_dropped += self._chunker.drop_unfinished()

    def step(self) -> None:
        """Acts in the environments that are ready, and records the time steps that come back."""
        slots, actions = self._self_play.add_actions(self._step.envs, self._act(), self._explore)
        self._observe(self.envs.step(slots, actions))
        step = self._step
        self.env_steps += len(step.flags) - int(np.count_nonzero(step.flags & FIRST))
        for callback in self.callbacks:
            callback(step)

    def cut(self) -> Chunk | None:
        """Returns a chunk of the transitions or sequences that are complete, or None if none is."""
        if self._hindsight and self._hindsight.ready:
            return self._describe(self._hindsight.ready.popleft())
        rows = self._chunker.cut()
        return self._pack(rows) if rows else None

    def finish(self) -> list[Chunk]:
        """Returns chunks of all the time steps not yet sent. The actor cannot step again."""
        self._act()
        chunks = [self._pack(rows) for rows in self._chunker.finish()]
        return [*chunks, *map(self._describe, self._hindsight.ready if self._hindsight else ())]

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
            info=self._recent.info_means() | self._agent_returns.means(),
            env_faults=self.envs.faults,
            latest_fault=self.envs.latest_fault,
            largest_reward=self._largest_reward,
            saturated_actions=self._saturated,
            returns_differ=self._recent.returns_differ,
            first_returns=self._first.returns,
            unchanged=self._unchanged.names[:MOST_UNCHANGED],
            chunks=self._chunks,
            compute_seconds=self._compute_seconds,
            sync_seconds=self.sync_seconds,
        )

    def _explore(self, agent: Agent, step: Step) -> Columns:
        places = self.assignment.first_env + step.envs // self.envs.seats
        rank = places / max(1, self.assignment.total_envs - 1)
        if self.envs.is_external:  # there may be one client or hundreds, so each episode draws one
            if len(begun := step.envs[step.flags & FIRST != 0]):
                self._ranks[begun] = self._rng.random(len(begun))
            rank = self._ranks[step.envs]
        return agent.act(step, self._rng, rank, max(self.run_env_steps, self.env_steps))

    def _observe(self, step: Step) -> None:
        if self.envs.executed:
            self._correct(self.envs.executed)
        step = self._step = self._self_play.learning_rows(step)
        if len(failed := self.envs.failed):
            self._chunker.truncate(failed)
            self._tracker.end(failed)
            self._first.forget(failed)
        if not (len(step.envs) or self.envs.lineups):
            return
        self._chunker.observe(step)
        self._unchanged.add(step)
        if episodes := self._tracker.add(step):
            if (is_partial := self.envs.is_partial) is not None:
                self._first.forget(episodes.envs[is_partial[episodes.envs]])
                episodes = Episodes(*(x[~is_partial[episodes.envs]] for x in episodes))
            self._recent.add(episodes)
            self._first.add(episodes)
        if self.envs.lineups:
            self._agent_returns.add(episodes, self.envs.other_returns)

    def _correct(self, executed: dict[int, np.ndarray]) -> None:
        """Stores the actions that the environments executed, where those are not what they got."""
        self._agent.correct(executed)
        slots, actions = np.array([*executed]), np.stack([*executed.values()])
        is_recorded = self._chunker.has_rows(slots)
        slots, actions, space = slots[is_recorded], actions[is_recorded], self.envs.spaces.action
        rows = self._chunker.latest(slots)
        sent = space.encode(space.decode(rows["action"])) if len(slots) else actions
        differs = (abs(actions - sent) > _ROUNDING).any(tuple(range(1, actions.ndim)))
        if differs.any():
            rows = {name: column[differs] for name, column in rows.items()}
            corrected = self._agent.algorithm.correct_rows(rows, actions[differs])
            self._chunker.correct(slots[differs], corrected)

    def _act(self) -> np.ndarray:
        if not len(envs := self._step.envs):
            return self.envs.no_actions
        if self.version == 0:
            self._first.pick(self._step)
        acted = self._explore(self._agent, self._step)
        noted = {"slot": envs} if self._hindsight else {}
        self._chunker.record(envs, {**acted, **noted, "version": np.full(len(envs), self.version)})
        self._has_acted_since_cut = True
        return acted["action"]

    def _pack(self, rows: Columns) -> Chunk:
        began = time.monotonic()
        chunk = self._describe(rows)
        if self._hindsight:
            self._hindsight.add(rows)
        self._reported_version = max(0, int(rows["version"][0, self._layout.window.before]))
        self._has_acted_since_cut = False
        self._largest_reward = max(self._largest_reward, float(np.abs(rows["reward"]).max()))
        self._saturated = saturated_share(self.envs.spaces.action, rows["action"])
        self._chunks += 1
        self._compute_seconds += time.monotonic() - began
        return chunk

    def _describe(self, rows: Columns) -> Chunk:
        items = self._agent.describe_items(rows, max(self.run_env_steps, self.env_steps))
        return Chunk.pack(rows, items, self._layout)
