"""Chooses how many batches to ask the replay for: enough to train on until its next reply."""

import math
from collections import deque

from apex_zmq.algorithms.base import Updates
from apex_zmq.config.schema import Config
from apex_zmq.experience.layout import Layout
from apex_zmq.flows import FLOWS
from apex_zmq.transport.messages import MOST_BATCHES

_MOST_BYTES = 32 << 20  # of the windows that one request brings, decompressed
_ROUND_TRIPS = 1.5  # that one request's batches should last


def batches_in_memory(config: Config, layout: Layout) -> int:
    """Returns how many batches fit into the host memory that one request may take."""
    rows = config.learner.batch_size * layout.window.size
    return min(max(_MOST_BYTES // (rows * max(1, layout.expanded_row_bytes)), 1), MOST_BATCHES)


class RequestDepth:
    def __init__(self, config: Config, layout: Layout, updates: Updates) -> None:
        self._in_memory = batches_in_memory(config, layout)
        flow = FLOWS[layout.flow]
        self.spare = flow.spare_batches
        self._most = int(min(flow.most_batches, MOST_BATCHES))
        if updates.max_policy_lag is not None:  # leave most of the lag to the actors
            self._most = min(self._most, updates.max_policy_lag // (4 * updates.per_batch))
        self._least_seconds = flow.request_seconds
        self._round_trips: deque[float] = deque(maxlen=4)
        # A GPU is waited for once in a request, so only whole requests can be timed.
        self._requests: deque[tuple[float, int]] = deque(maxlen=6)  # seconds and batches
        self._seconds, self._batches = 0.0, 0

    def batches(self, expanded_share: float) -> int:
        """Returns how many batches to request, if `expanded_share` of their data needs host memory.

        It plans for the shortest recent round trip, since the longer ones waited for a CPU core.
        """
        wanted = 1
        if timings := self._requests.copy():
            seconds = _ROUND_TRIPS * min(self._round_trips.copy(), default=0.0)
            spent, trained = map(sum, zip(*timings, strict=True))
            wanted = math.ceil(max(seconds, self._least_seconds) * trained / max(spent, 1e-6))
        affordable = int(self._in_memory / max(expanded_share, 1 / MOST_BATCHES))
        return max(1, min(wanted, self._most, affordable))

    def record_round_trip(self, seconds: float) -> None:
        self._round_trips.append(seconds)

    def record_batch(self, seconds: float, *, is_last: bool) -> None:
        self._seconds, self._batches = self._seconds + seconds, self._batches + 1
        if is_last:
            self._requests.append((self._seconds, self._batches))
            self._seconds, self._batches = 0.0, 0
