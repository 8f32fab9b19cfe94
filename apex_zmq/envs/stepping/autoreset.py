"""Finds from random play whether a VectorEnv resets within an episode's last step, or in the next.

No single test suits every simulator. So episode lengths, observations and rewards each suggest an
autoreset mode or none, and all the suggestions must agree.
"""

import time
from collections import defaultdict
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building.envpool_tasks import is_envpool
from apex_zmq.envs.stepping.steppers import FAULTS
from apex_zmq.envs.stepping.vector import AUTORESET_MODES, FINAL_KEYS, Simulator
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.spaces.spaces import Spaces, random_actions

_SECONDS_TO_FIND, _SECONDS_TO_CONFIRM = 10.0, 0.3
_RESETS, _ROUNDS = 16, 3
_ROUND_EPISODES, _ROUND_STEPS = 4, 10_000  # a round ends when each environment reaches either
_LEAST_SAMPLES, _MOST_ROWS = 3, 256
_SAME, _NEXT = "same_step", "next_step"


def find_autoreset(simulator: Simulator, settings: EnvSettings, spaces: Spaces) -> str:
    """Returns the value for `env.autoreset`. Raises ConfigError if it is unclear or misdeclared."""
    is_declared = "autoreset_mode" in simulator.metadata
    inner = simulator.env.unwrapped
    is_known = isinstance(inner, SyncVectorEnv | AsyncVectorEnv) or is_envpool(inner)
    if is_declared and (is_known or simulator.mode == AutoresetMode.DISABLED):
        return "declared"
    signs = _Signs(simulator, spaces, _SECONDS_TO_CONFIRM if is_declared else _SECONDS_TO_FIND)
    found = signs.find()
    if not is_declared:
        if found:
            return found
        raise ConfigError(
            f'env.autoreset: {settings.id} has no metadata["autoreset_mode"], and random play did '
            "not show when it resets. Set this key to same_step if the step that ends an episode "
            "returns the next one's first observation, to next_step if the step after it does, or "
            "to disabled if it waits for reset()"
        )
    if found and AUTORESET_MODES[found] != simulator.mode:
        raise ConfigError(
            f"env.autoreset: {settings.id} declares {simulator.mode}, but behaves as {found}; "
            'correct its metadata["autoreset_mode"], or set this key to the mode that it has'
        )
    return "declared"


class _Signs:
    """Plays at random, and gathers the evidence for each autoreset mode."""

    def __init__(self, simulator: Simulator, spaces: Spaces, seconds: float) -> None:
        self._simulator, self._spaces = simulator, spaces
        self._rng, self._deadline = np.random.default_rng(0), time.monotonic() + seconds
        self._gives_finals = False
        # The observations of resets, of the steps that end an episode, and of the steps after them.
        self._starts: list[np.ndarray] = []
        self._at_ends: list[np.ndarray] = []
        self._after_ends: list[np.ndarray] = []
        self._first_rewards: list[float] = []  # of the step after a reset
        self._rewards_after_ends: list[float] = []
        # The steps from a reset to the first end, and from each end to the next, by whether that
        # end is a time limit.
        self._first_lengths: dict[bool, list[int]] = defaultdict(list)
        self._later_lengths: dict[bool, list[int]] = defaultdict(list)

    def find(self) -> str | None:
        try:
            for seed in range(_RESETS):
                if self._has_time and len(self._starts) < _MOST_ROWS:
                    rows = self._reset(seed)
                    self._starts += [*rows]
                    self._first_rewards += self._step(rows)[1].tolist()
            for seed in range(_ROUNDS):
                if self._has_time and not self._verdict():
                    self._play(seed)
        except MalformedError:
            raise
        except FAULTS:
            pass  # as from a simulator that must be reset before it steps again
        return self._verdict()

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _reset(self, seed: int) -> np.ndarray:
        return self._spaces.observation.encode(self._simulator.reset(seed)[0])

    def _step(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        actions = self._spaces.action.decode(random_actions(self._spaces, rows, self._rng))
        observation, reward, terminated, truncated, info = self._simulator.step_as_it_is(actions)
        self._gives_finals |= any(key in info for key in FINAL_KEYS)
        return self._spaces.observation.encode(observation), reward, terminated, truncated

    def _play(self, seed: int) -> None:
        rows, count = self._reset(seed), self._simulator.count
        lengths, episodes = np.zeros((2, count), np.int64)
        had_ended = np.zeros(count, bool)
        for _ in range(_ROUND_STEPS):
            is_enough = episodes.min() >= _ROUND_EPISODES
            before = rows
            rows, reward, terminated, truncated = self._step(before)
            self._rewards_after_ends += reward[had_ended].tolist()
            if len(self._at_ends) < _MOST_ROWS:
                self._at_ends += [*before[had_ended]]
                self._after_ends += [*rows[had_ended]]
            had_ended, lengths = terminated | truncated, lengths + 1
            for env in np.flatnonzero(had_ended):
                seen = self._later_lengths if episodes[env] else self._first_lengths
                seen[bool(truncated[env])].append(int(lengths[env]))
            episodes, lengths[had_ended] = episodes + had_ended, 0
            if is_enough or self._gives_finals or not self._has_time:
                return

    def _verdict(self) -> str | None:
        if self._gives_finals:
            return _SAME
        later = [length for lengths in self._later_lengths.values() for length in lengths]
        if len(later) < _LEAST_SAMPLES:
            return None
        signs = {*self._by_length(), *self._by_observation(), *self._by_reward()}
        # A step that is spent on a reset cannot end an episode.
        is_possible = signs == {_SAME} or (signs == {_NEXT} and min(later) > 1)
        return signs.pop() if is_possible else None

    def _by_length(self) -> list[str]:
        """Suggests a mode from fixed-length episodes: next-step adds 1 to all but the first."""
        is_limited = bool(self._first_lengths[True])
        first, later = self._first_lengths[is_limited], self._later_lengths[is_limited]
        if min(len(first), len(later)) < _LEAST_SAMPLES or len({*first}) + len({*later}) > 2:
            return []
        return {0: [_SAME], 1: [_NEXT]}.get(later[0] - first[0], [])

    def _by_observation(self) -> list[str]:
        """Suggests a mode by whether reset-like observations come at an episode's end or after."""
        if len(self._starts) < _RESETS // 2 or len(self._at_ends) < _LEAST_SAMPLES:
            return []
        starts = np.array(self._starts, float)
        margin = np.ptp(starts, axis=0) / 2
        low, high = starts.min(0) - margin, starts.max(0) + margin

        def share_inside(rows: Any) -> np.ndarray:
            return np.asarray(((rows >= low) & (rows <= high)).mean(0))

        at, after = share_inside(self._at_ends), share_inside(self._after_ends)
        pairs = {_SAME: (at, after), _NEXT: (after, at)}
        return [mode for mode, (new, old) in pairs.items() if ((new > 0.9) & (old < 0.4)).any()]

    def _by_reward(self) -> list[str]:
        """Suggests next-step if the step after `reset` always pays, but none after an end does.

        A reward after an episode's end proves nothing: some simulators leave an old one in place.
        """
        is_unpaid = all(self._first_rewards) and not any(self._rewards_after_ends)
        return [_NEXT] if is_unpaid else []
