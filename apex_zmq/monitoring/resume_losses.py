"""Says what a resumed run has lost: the updates since its checkpoint, and its replay's steps."""

import logging
from collections.abc import Iterable

from apex_zmq.config.schema import Config
from apex_zmq.storage.checkpoint import read_counters
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import Status

log = logging.getLogger(__name__)


def say_lost_updates(run_dir: RunDirectory) -> None:
    made = (run_dir.latest_report() or {}).get("updates", 0)
    saved = next(filter(None, map(read_counters, run_dir.checkpoints_for("last"))), {})
    if (lost := made - saved.get("updates", 0)) > 0:
        log.warning("the resume has lost the %s updates since the last checkpoint", f"{lost:,}")


class ReplayLoss:
    """Warns if the replay has fewer steps after a resume. Create it before logging new metrics."""

    def __init__(self, config: Config, run_dir: RunDirectory) -> None:
        self._config = config
        # The last lines may have been written after the replay had left.
        tables = (line for line in run_dir.spread_reports(100) if "steps_trained" not in line)
        sizes = [size for line in tables if (size := line.get("replay_size"))]
        self._held = sizes[-1] if sizes else 0

    @property
    def is_pending(self) -> bool:
        return self._held > 0

    def record_statuses(self, statuses: Iterable[Status]) -> None:
        """Warns of lost steps, once every replay shard has reported how many it has restored."""
        shards = [status.counts for status in statuses if status.role == "replay"]
        if len(shards) >= self._config.replay.count and all(shards):
            self.record_kept(sum(counts.steps_kept for counts in shards if counts))

    def record_kept(self, steps: int) -> None:
        held, self._held = self._held, 0
        if steps >= held:
            return
        if self._config.checkpoint.replay is False:
            cause = "checkpoint.replay is false"
        elif steps and steps >= self._config.replay.capacity:
            cause = "there is no room for them in replay.capacity"
        else:
            cause = "no snapshot of them was found"
        log.warning(
            "the resume has lost %s of the replay's %s steps, since %s%s",
            f"{held - steps:,}",
            f"{held:,}",
            cause,
            "" if steps else ". The replay starts empty, and warms up again",
        )
