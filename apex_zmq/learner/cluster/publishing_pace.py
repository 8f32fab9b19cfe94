"""Decides when the learner publishes its weights."""

import math
import time
from typing import Any

from apex_zmq.algorithms.base import Algorithm
from apex_zmq.flows import FLOWS

_CHEAP_BYTES_A_SECOND = 5e6  # at this rate, packing and loading take about 1% of a core
_LINK_BYTES_A_SECOND = 100e6  # what Redis can send to all other hosts over 1 Gbit/s
_MOST_UPDATES = 100  # the most that published weights should lag, without a `max_policy_lag`


class PublishingPace:
    """Large weights are published less often, unless the actors would then lag too far behind."""

    def __init__(self, algorithm: Algorithm[Any], updates: int) -> None:
        self.other_hosts = 0  # how many other hosts have actors; each fetches the weights once
        self._least_seconds = FLOWS[algorithm.flow].publish_seconds
        self._bytes = sum(tensor.nbytes for tensor in algorithm.network.state_dict().values())
        lag = algorithm.updates.max_policy_lag
        self._most_updates = _MOST_UPDATES if lag is None else lag / 4
        self._published, self._published_at = updates, -math.inf

    def is_due(self, updates: int) -> bool:
        """Returns whether to publish the weights of this update, and if so counts them as sent."""
        now, new = time.monotonic(), updates - self._published
        seconds = max(self._least_seconds, self._bytes * self.other_hosts / _LINK_BYTES_A_SECOND)
        if new < self._most_updates:
            seconds = max(seconds, self._bytes / _CHEAP_BYTES_A_SECOND)
        if not new or (self._least_seconds and now - self._published_at < seconds):
            return False
        self._published, self._published_at = updates, now
        return True
