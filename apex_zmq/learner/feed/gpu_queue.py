"""Keeps the CPU at most two requests ahead of the GPU. A request is a group of replay batches."""

import time

import torch

from apex_zmq.system.devices import mark_stream


class GpuQueue:
    """Waits for queued GPU work, and measures how long those waits take.

    Copies and updates share one CUDA stream, so no copy overwrites data before an update reads it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._previous: torch.cuda.Event | None = None
        self._waited_seconds, self._since = 0.0, time.monotonic()

    def wait_for_previous_request(self) -> None:
        """Marks the end of this request's GPU work, and waits for the previous request's."""
        previous, self._previous = self._previous, mark_stream(self._device)
        if previous is not None:
            began = time.monotonic()
            previous.synchronize()
            self._waited_seconds += time.monotonic() - began

    def take_wait_share(self) -> float:
        """Returns the share of the time since the last call that was spent waiting for the GPU."""
        now = time.monotonic()
        share = self._waited_seconds / (now - self._since)
        self._waited_seconds, self._since = 0.0, now
        return round(share, 3)
