"""How the actors and the learner look up the replay's shards (its processes) in Redis."""

from apex_zmq.cluster.other_keys import KeyMismatch
from apex_zmq.system.timers import Every
from apex_zmq.transport.keys import Key
from apex_zmq.transport.records import ReplayAddress, Status
from apex_zmq.transport.store_client import StoreClient


class ReplayFinder:
    """Finds the replay shards of a run.

    It raises ConfigError if the replay uses another `--key-file`, unless the two matched before.
    """

    def __init__(self, store: StoreClient, key: Key | None) -> None:
        self.store = store
        self.key = key
        self._mismatch = KeyMismatch("the replay", key)
        self._look_due = Every(0.5, wait_first=True)

    def find(self, run_id: str) -> dict[str, ReplayAddress]:
        """Returns the shards' addresses by their ids. A dead shard stays for a few seconds."""
        listed = [each for each in self.store.members(ReplayAddress) if each.run_id == run_id]
        if listed:
            self._mismatch.note_fit()
        elif self._look_due():
            self._compare_keys()
        return {each.replay_id: each for each in listed}

    def awaited(self, addresses: list[str]) -> str:
        """Returns the text after "waiting for" when the replay at `addresses` is unreachable."""
        if self._mismatch.description:
            return f"a replay with its key ({self._mismatch.description})"
        return f"the replay at {', '.join(addresses)}" if addresses else "the replay"

    def _compare_keys(self) -> None:
        others = self.store.other_keys(Status, _is_replay)
        if others and any(map(_is_replay, self.store.statuses())):
            self._mismatch.note_fit()
        else:
            self._mismatch.note_others(others)


def _is_replay(status: Status) -> bool:
    return status.role == "replay" and not status.left
