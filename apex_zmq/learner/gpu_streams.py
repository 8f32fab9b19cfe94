"""Copies batches to a GPU while it trains, and keeps the learner at most one update ahead of it."""

import time
from typing import Any

import torch


class GpuStreams:
    """Any thread may call `upload`. The other methods belong to the thread that trains."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream = torch.cuda.Stream(device)
        self._previous_update: torch.cuda.Event | None = None
        self._waited_seconds, self._since = 0.0, time.monotonic()

    def upload(self, batch: Any) -> tuple[Any, torch.cuda.Event]:
        """Starts to copy a named tuple of tensors. The event marks the end of the copy."""
        torch.cuda.set_device(self._device)  # each thread has its own, which starts as GPU 0
        # Torch recycles the pinned buffers, each once its copy has finished.
        with torch.cuda.stream(self._copy_stream):
            tensors = [x.pin_memory().to(self._device, non_blocking=True) for x in batch]
        return type(batch)(*tensors), self._copy_stream.record_event()

    def receive(self, batch: Any, copied: torch.cuda.Event) -> None:
        """Makes the training stream wait for an upload, without blocking this thread."""
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in batch:
            tensor.record_stream(stream)  # or the copy stream could reuse its memory too soon

    def wait_for_previous_update(self) -> None:
        """Call it after queueing each update. The GPU still has that one to work on afterwards."""
        previous, self._previous_update = self._previous_update, torch.cuda.Event(blocking=True)
        self._previous_update.record(torch.cuda.current_stream(self._device))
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
