"""Caches the prioritized replay's time steps (rows) on the learner's device, to send each once.

The replay still samples. Each sampled item needs a window of consecutive rows, which the replay
sends whole if the cache lacks it. So a cache miss costs time, and changes no batch.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq.experience.frames import decompress
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.sample import Rows, Sample
from apex_zmq.learner.feed.row_index import RowIndex
from apex_zmq.system.host_memory import HostMemory

log = logging.getLogger(__name__)

_MOST_NEW_BYTES = 128 << 20  # of the rows that one round of requests brings, decompressed


class Write(NamedTuple):
    start: int  # the index of the first row
    columns: dict[str, Tensor]  # each [N, ...]


class Placed(NamedTuple):
    """Where a batch's rows are in the cache, once these writes and all earlier ones are made."""

    indices: np.ndarray  # [B, window.size]
    writes: list[Write]


class TableCopy:
    """The cache: a ring of rows, and after it spare room for the windows that were sent whole.

    One thread may `place` samples while another calls `write` and then `gather`.
    """

    def __init__(
        self, layout: Layout, device: torch.device, table_rows: int, most_bytes: int, spare: int
    ) -> None:
        """Allocates up to about `most_bytes`, with room for `spare` windows beside the ring."""
        self._layout, self._size = layout, layout.window.size
        row_bytes = layout.expanded_row_bytes
        affordable = max(most_bytes // row_bytes - spare * self._size, 1)
        room = min(min(table_rows, affordable) // 4, _MOST_NEW_BYTES // row_bytes)
        self.index = RowIndex(min(table_rows + room, affordable), room)
        self.fetched_share = 1.0  # of the latest sample's items, which came with their windows
        rows = self.index.size + spare * self._size
        self._columns = {
            name: torch.empty((rows, *shape), dtype=getattr(torch, dtype), device=device)
            for name, (dtype, shape) in layout.expanded.items()
        }
        log.info(
            "a copy of %.0f%% of the replay's rows takes up to %.2f GB on %s",
            100 * (self.index.size - room) / table_rows,
            rows * row_bytes / 1e9,
            device,
        )

    def place(self, sample: Sample, groups: np.ndarray, host: HostMemory) -> Iterator[Placed]:
        """Finds a sample's windows in the cache, and yields their places batch by batch.

        `groups` is [G, B]: for each of G batches, the numbers of its items in the sample.
        """
        layout, ring = self._layout, self.index.size
        writes = [write for rows in sample.rows for write in self._add(rows, host)]
        positions = self.index.find(sample.items["key"] - layout.window.before, sample.rows)
        windows, fetched = sample.windows(layout), np.cumsum(positions < 0) - 1
        self.fetched_share = len(windows["flags"]) / len(positions)
        all_indices = (positions[groups, None] + np.arange(self._size)) % ring
        for items, indices in zip(groups, all_indices, strict=True):
            if self.fetched_share and (is_fetched := positions[items] < 0).any():
                own = fetched[items[is_fetched]]
                indices[is_fetched] = ring + np.arange(len(own) * self._size).reshape(len(own), -1)
                columns = {name: _take(array, own, host) for name, array in windows.items()}
                writes.append(Write(ring, columns))
            yield Placed(indices, writes)
            writes = []

    def write(self, writes: list[Write]) -> None:
        for start, columns in writes:
            for name, rows in columns.items():
                self._columns[name][start : start + len(rows)].copy_(rows, non_blocking=True)

    def gather(self, name: str, indices: Tensor) -> Tensor:
        """Returns one field, such as the reward, of the rows at these [B, window.size] indices."""
        return self._columns[name].index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def _add(self, rows: Rows, host: HostMemory) -> Iterator[Write]:
        start, count, frame = self.index.add(rows), len(rows.columns["flags"]), self._layout.frame
        if not count:
            return
        columns = {name: host.tensor(array) for name, array in rows.columns.items()}
        if frame is not None:
            columns["observation"] = host.empty((count, *frame.shape), frame.dtype)
            decompress(rows.frames, rows.runs.tolist(), columns["observation"].numpy())
        fitting = self.index.size - start
        yield Write(start, {name: x[:fitting] for name, x in columns.items()})
        if count > fitting:
            yield Write(0, {name: x[fitting:] for name, x in columns.items()})


def _take(windows: np.ndarray, numbers: np.ndarray, host: HostMemory) -> Tensor:
    """Copies the windows with these numbers to host memory, joined along the time axis."""
    rows = host.empty((len(numbers), *windows.shape[1:]), windows.dtype.name)
    windows.take(numbers, 0, rows.numpy(), "clip")  # the default mode would copy them twice
    return rows.flatten(0, 1)
