"""Collects an actor's time steps, called rows, and cuts them into blocks to send to the replay."""

import numpy as np

from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import TRUNCATED, Columns, Step, is_step


class Chunker:
    """Buffers each environment's rows until they make `chunk_length` new ones, called a segment.

    A segment also has the neighbouring rows that its items (transitions or sequences) need. A block
    is as many segments as there are environments, from whichever filled their buffers first.

    An unroll's last row is there for its observation alone. With `looks_ahead` it is sent before it
    gets an action, so an actor that then waits begins its next unroll wholly with newer weights.
    """

    def __init__(self, window: Window, envs: int, chunk_length: int, *, looks_ahead: bool) -> None:
        self._window = window
        self._looks_ahead = looks_ahead
        self._items = -(-chunk_length // window.stride)  # in a segment
        self._length = window.rows_for(self._items)
        self._starts = np.arange(envs) * self._length  # of each buffer
        self._filled = np.full(envs, window.before)  # rows that have their action
        self._is_observed = np.zeros(envs, bool)  # whether a row without one follows them
        self._is_new: np.ndarray | None = np.ones(envs, bool)  # until every environment has acted
        self._buffers: Columns = {}  # each [envs * length, ...]
        self._segments: list[Columns] = []
        self._segment_count = 0
        self.segments_in_a_block = envs

    @property
    def is_full(self) -> bool:
        return self._segment_count >= self.segments_in_a_block

    def observe(self, step: Step) -> None:
        """Begins a row in each of the step's environments."""
        known = {"observation": step.observation, "reward": step.reward, "flags": step.flags}
        self._write(step.envs, known)
        self._is_observed[step.envs] = True
        if self._looks_ahead:
            self._set_aside(step.envs[self._filled[step.envs] == self._length - 1])

    def record(self, envs: np.ndarray, acted: Columns) -> None:
        """Completes the rows that `observe` began, with the actions and the policy's outputs."""
        self._write(envs, acted)
        if self._is_new is not None and self._is_new[envs].any():
            self._repeat_first_rows(envs[self._is_new[envs]])
            self._is_new[envs] = False
            self._is_new = self._is_new if self._is_new.any() else None
        self._filled[envs] += 1
        self._is_observed[envs] = False
        if not self._looks_ahead:
            self._set_aside(envs[self._filled[envs] == self._length])

    def latest(self, envs: np.ndarray) -> Columns:
        """Returns each environment's latest row that has an action."""
        places = self._latest_places(envs)
        return {name: buffer[places] for name, buffer in self._buffers.items()}

    def correct(self, envs: np.ndarray, columns: Columns) -> None:
        """Changes the `latest` rows. Call it before `observe`, while no item has been cut there."""
        for name, values in columns.items():
            self._buffers[name][self._latest_places(envs)] = values

    def has_rows(self, envs: np.ndarray) -> np.ndarray:
        """Returns whether each environment has a `latest` row that is yet to be trained on."""
        return self._filled[envs] > self._window.before

    def truncate(self, envs: np.ndarray) -> None:
        """Marks each environment's latest row as its episode's last, as a time limit would."""
        envs = envs[self.has_rows(envs)]
        if len(envs):
            self._buffers["flags"][self._latest_places(envs)] |= TRUNCATED

    def drop_unfinished(self) -> int:
        """Discards the unrolls that are under way, and returns how many steps they had.

        After one environment fails, it lags the others. This lets all begin unrolls together.
        """
        before, dropped = self._window.before, 0
        for env in np.flatnonzero(self._filled > before):
            grids, count = self._grids(), self._filled[env] - before
            dropped += int(is_step(grids["flags"][env, before : before + count]).sum())
            for rows in grids.values():
                rows[env, : self._length - count] = rows[env, count:]
            self._filled[env] = before
        return dropped

    def cut(self) -> Columns | None:
        """Removes and returns the full segments as [E, T, ...], or else any complete items."""
        if not self._segments:
            rows = self._filled + (self._is_observed & self._looks_ahead)
            items = (rows - self._window.size) // self._window.stride + 1
            envs = np.flatnonzero(items > 0)
            return self._take(envs, int(items[envs].min())) if len(envs) else None
        segments, self._segments, self._segment_count = self._segments, [], 0
        if len(segments) == 1:
            return segments[0]
        return {name: np.concatenate([each[name] for each in segments]) for name in segments[0]}

    def finish(self) -> list[Columns]:
        """Truncates every episode, and returns blocks that hold every step that is left."""
        self.truncate(np.arange(len(self._starts)))
        blocks = [block] if self._segments and (block := self.cut()) else []
        unsent = self._filled - 1 - self._window.before
        if len(envs := np.flatnonzero(unsent > 0)):
            length = self._window.rows_for(-(-int(unsent.max()) // self._window.stride))
            rows = np.minimum(np.arange(length), self._filled[envs, None] - 1)  # the last repeats
            rows += self._starts[envs, None]
            blocks.append({name: buffer[rows] for name, buffer in self._buffers.items()})
        return blocks

    def _latest_places(self, envs: np.ndarray) -> np.ndarray:
        return self._starts[envs] + self._filled[envs] - 1

    def _write(self, envs: np.ndarray, columns: Columns) -> None:
        places = (self._starts + self._filled)[envs]
        for name, values in columns.items():
            if name not in self._buffers:
                size = len(self._starts) * self._length
                self._buffers[name] = np.zeros((size, *values.shape[1:]), values.dtype)
            self._buffers[name][places] = values

    def _repeat_first_rows(self, envs: np.ndarray) -> None:
        """Pads the start of a new environment's buffer with copies of its first row."""
        before = self._window.before
        for rows in self._grids().values():
            rows[envs, :before] = rows[envs, before, None]

    def _set_aside(self, envs: np.ndarray) -> None:
        if len(envs):
            self._segments.append(self._take(envs, self._items))
            self._segment_count += len(envs)

    def _take(self, envs: np.ndarray, items: int) -> Columns:
        """Removes and returns the rows of the oldest `items`. Rows that later ones need stay."""
        done, block = items * self._window.stride, {}
        for name, rows in self._grids().items():
            block[name] = rows[envs, : self._window.rows_for(items)]
            rows[envs, : self._length - done] = rows[envs, done:]
        self._filled[envs] -= done
        return block

    def _grids(self) -> Columns:
        shape = (len(self._starts), self._length)
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in self._buffers.items()}
