"""Chooses how many batches one request asks for: enough to train on until the next reply is in."""

import math
from collections import deque

from apex_zmq.algorithms.base import Updates
from apex_zmq.config.schema import Config
from apex_zmq.experience.layout import Layout
from apex_zmq.transport.messages import MOST_BATCHES

_MOST_BYTES = 32 << 20  # of one request's batches, decompressed
_LEAST_SECONDS = 0.1  # of training on a table's batches, over which a request's cost is spread
_ROUND_TRIPS = 1.5  # that one request's batches should last


class RequestDepth:
    def __init__(self, config: Config, layout: Layout, updates: Updates) -> None:
        rules, row_bytes = (
            layout.rules,
            layout.row_bytes + (layout.frame.bytes if layout.frame else 0),
        )
        batch_bytes = config.learner.batch_size * layout.window.size * max(1, row_bytes)
        self._most = 1 if rules.holds_weights else min(MOST_BATCHES, _MOST_BYTES // batch_bytes)
        if updates.max_policy_lag is not None:  # leave most of the lag to the actors
            self._most = min(self._most, updates.max_policy_lag // (4 * updates.per_batch))
        self._fixed = config.learner.batches_per_request
        self._least_seconds = _LEAST_SECONDS if rules.replays else 0.0
        self._round_trips: deque[float] = deque(maxlen=4)
        self._batch_seconds: deque[float] = deque(maxlen=31)

    @property
    def batches(self) -> int:
        """The shortest recent round trip counts, since the longer ones waited for a core."""
        wanted, timings = self._fixed or 1, sorted(self._batch_seconds.copy())
        if not self._fixed and timings:
            seconds = _ROUND_TRIPS * min(self._round_trips.copy(), default=0.0)
            wanted = math.ceil(max(seconds, self._least_seconds) / timings[len(timings) // 2])
        return max(1, min(wanted, self._most))

    def record_round_trip(self, seconds: float) -> None:
        self._round_trips.append(seconds)

    def record_batch(self, seconds: float) -> None:
        self._batch_seconds.append(max(seconds, 1e-6))
