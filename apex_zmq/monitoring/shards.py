"""The replay's part of the run's counters, added up from its shards' reports."""

import time
from collections.abc import Collection

from apex_zmq.transport.messages import ReplayCounts

_SILENT_SECONDS = 1.0  # after which a shard that posts no status counts as lost


class ShardStats:
    def __init__(self) -> None:
        self._latest: dict[str, ReplayCounts] = {}  # a restarted shard has a new id
        self._heard_at: dict[str, float] = {}
        self._lost: set[str] = set()

    def record(self, counts: ReplayCounts) -> None:
        """Adds a shard's report. Reports may come twice, or out of order."""
        known, name = self._latest.get(counts.replay_id), counts.replay_id
        if known is None or _age(counts) >= _age(known):
            self._latest[name] = counts
        self._heard_at[name] = time.monotonic()
        self._lost.discard(name)

    def record_living(self, posted: Collection[ReplayCounts]) -> None:
        """Records the counts that shards posted in Redis, and marks silent shards as lost."""
        for counts in posted:
            self.record(counts)
        silent_since = time.monotonic() - _SILENT_SECONDS
        self._lost = {name for name, heard_at in self._heard_at.items() if heard_at < silent_since}

    def total(self, field: str) -> int:
        return sum(getattr(counts, field) for counts in self._latest.values())

    def living(self, field: str) -> int:
        return self.total(field) - sum(getattr(self._latest[name], field) for name in self._lost)


def _age(counts: ReplayCounts) -> int:
    """Returns a number that only grows while a shard lives."""
    return counts.steps_inserted + counts.steps_served + counts.steps_stale
